//! The ioctls for four operations that sysfs does not offer. rebootd makes them itself, because the
//! usual tools may exist only in a CSI container.

#![expect(unsafe_code, reason = "an ioctl has no safe form")]

use std::fs::File;
use std::io;

use rustix::ioctl::{NoArg, Opcode, Setter, Updater, ioctl, opcode};

const LOOP_CLR_FD: Opcode = 0x4c01;
const NBD_DISCONNECT: Opcode = opcode::none(0xab, 8);
const NBD_CLEAR_SOCK: Opcode = opcode::none(0xab, 4);
/// ext4 took this number and its flags from XFS.
const FS_SHUTDOWN: Opcode = opcode::read::<u32>(b'X', 125);
const SHUTDOWN_WITHOUT_LOG_FLUSH: u32 = 2;
const DM_DEV_REMOVE: Opcode = opcode::read_write::<MapperRequest>(0xfd, 4);

/// `struct dm_ioctl` from linux/dm-ioctl.h.
#[repr(C)]
struct MapperRequest {
    version: [u32; 3],
    data_size: u32,
    unused: [u64; 4],
    name: [u8; 128],
    uuid_and_padding: [u8; 136],
}

const MAPPER_REQUEST_SIZE: u32 = 312;
const _: () = assert!(size_of::<MapperRequest>() == MAPPER_REQUEST_SIZE as usize);

pub fn detach_loop(device: File) -> io::Result<()> {
    // SAFETY: the call takes no argument.
    Ok(unsafe { ioctl(device, NoArg::<LOOP_CLR_FD>::new()) }?)
}

pub fn disconnect_nbd(device: &File) -> io::Result<()> {
    // SAFETY: the call takes no argument.
    unsafe { ioctl(device, NoArg::<NBD_DISCONNECT>::new()) }?;
    // A device that was set up through netlink outlives its server until it is cleared.
    // SAFETY: as above.
    Ok(unsafe { ioctl(device, NoArg::<NBD_CLEAR_SOCK>::new()) }?)
}

pub fn shut_down_filesystem(mount: File) -> io::Result<()> {
    // SAFETY: the call reads one u32.
    Ok(unsafe {
        ioctl(
            mount,
            Setter::<FS_SHUTDOWN, u32>::new(SHUTDOWN_WITHOUT_LOG_FLUSH),
        )
    }?)
}

pub fn remove_mapping(name: &str) -> io::Result<()> {
    let mut request = MapperRequest {
        version: [4, 0, 0],
        data_size: MAPPER_REQUEST_SIZE,
        unused: [0; 4],
        name: [0; 128],
        uuid_and_padding: [0; 136],
    };
    // The last byte stays zero, to end the name.
    request.name[..127]
        .iter_mut()
        .zip(name.bytes())
        .for_each(|(slot, byte)| *slot = byte);
    let control = File::options()
        .read(true)
        .write(true)
        .open("/dev/mapper/control")?;
    // SAFETY: the call reads and writes no more than `data_size` bytes, which is the size of the
    // request.
    Ok(unsafe { ioctl(control, Updater::<DM_DEV_REMOVE, _>::new(&mut request)) }?)
}

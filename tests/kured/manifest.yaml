apiVersion: v1
kind: ServiceAccount
metadata: {name: kured, namespace: ops}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kured
  namespace: ops
spec:
  selector:
    matchLabels: {app: kured}
  template:
    metadata:
      labels: {app: kured}
    spec:
      volumes:
        - name: flags
          hostPath: {path: /var/run}
      containers:
        - name: kured
          image: ghcr.io/kubereboot/kured:1.23.0
          volumeMounts:
            - {name: flags, mountPath: /sentinel}
          env:
            - name: KURED_NODE_ID
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: KURED_CONCURRENCY
              value: "3"
            - name: ZONE
              value: Europe/Berlin
          command: [/usr/bin/kured]
          args:
            - --ds-namespace=ops
            - --concurrency=2
            - --reboot-sentinel=/sentinel/reboot-required
            - --reboot-days=mon,Tu
            - --reboot-days=6
            - --start-time=10pm
            - --end-time
            - "4:30"
            - --time-zone=$(ZONE)
            - --drain-timeout=1.5h
            - --force-reboot
            - --drain-grace-period=60
            - --drain-delay=45s
            - --drain-pod-selector=""
            - --skip-wait-for-delete-timeout=120
            - --blocking-pod-selector=runtime=long,cost=expensive
            - --blocking-pod-selector=name=temperamental
            - --prometheus-url=http://10.0.0.9:9090
            - --alert-filter-regexp=^(Watchdog|Info)$
            - --alert-firing-only=true
            - --pre-reboot-node-labels=example.com/out=true
            - --post-reboot-node-labels=example.com/out=false
            - --reboot-command=/bin/systemctl kexec --message "for an update"
            - --reboot-delay=90s
            - --lock-release-delay=10m
            - --lock-ttl=30m
            - --notify-url=slack://secret-token@channel
            - --metrics-port=9000
            - --from-the-future=1

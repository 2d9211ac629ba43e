//! Reads a long list from a server, a page at a time.

/// After this many items, the request for the next page gets a turn.
const BATCH: usize = 16;

/// Visits each item in order. `fetch` returns a page, and what names the next one if there is one.
/// The server prepares that while this one is visited.
pub async fn each<Item, Next, Error>(
    first: Next,
    fetch: impl AsyncFn(Next) -> Result<(Vec<Item>, Option<Next>), Error>,
    mut visit: impl FnMut(Item),
) -> Result<(), Error> {
    let (mut items, mut next) = fetch(first).await?;
    while let Some(page) = next {
        let visit_all = async {
            for (index, item) in items.into_iter().enumerate() {
                if index % BATCH == 0 {
                    tokio::task::yield_now().await;
                }
                visit(item);
            }
        };
        let (fetched, ()) = tokio::join!(fetch(page), visit_all);
        (items, next) = fetched?;
    }
    items.into_iter().for_each(visit);
    Ok(())
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn every_item_comes_once_and_a_failed_page_fails_the_list() {
        let list = async |failing| {
            let fetch = async |page: usize| {
                let items = (page * 40..(page + 1) * 40).collect();
                (page != failing)
                    .then_some((items, (page < 2).then_some(page + 1)))
                    .ok_or(page)
            };
            let mut seen = Vec::new();
            super::each(0, fetch, |item| seen.push(item))
                .await
                .map(|()| seen)
        };
        assert_eq!(list(9).await, Ok((0..120).collect()));
        assert_eq!(list(2).await, Err(2));
    }
}

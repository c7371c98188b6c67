//! Consumer `billing`: charges each order. With `ACCEPT_DECLINED` set, the bank has changed its
//! mind. While the file that `BANK_DOWN_FILE` names exists, it is down. With `BAD_RELEASE` set,
//! it acknowledges orders and charges none.

mod probe;

use std::{env, io, path::PathBuf};

use garenne::{Bus, Event, EventType, Failure, OrFail, Outcome, WithState};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OrderPlaced {
    declined: Option<bool>,
}

impl EventType for OrderPlaced {
    const TYPE: &str = "ordering.order.placed";
}

async fn invoice(event: Event<OrderPlaced>, bank: Bank) -> Outcome {
    if env::var_os("BAD_RELEASE").is_some() {
        println!("overlooked {}", event.id.escape_debug());
        return Ok(());
    }
    // An outage is not this order's fault, so it pauses the type and spends no attempt.
    let answer = bank.charge(&event.payload).await.unavailable("BANK_DOWN")?;
    match answer {
        Answer::Paid => println!("handled {}", event.id.escape_debug()),
        Answer::Declined => return Err(Failure::retry("CARD_DECLINED")),
    }
    Ok(())
}

/// Stands in for the client of a payment service.
#[derive(Clone)]
struct Bank {
    accepts_all: bool,
    /// It is down while this file exists.
    down_file: Option<PathBuf>,
}

enum Answer {
    Paid,
    Declined,
}

impl Bank {
    async fn charge(&self, order: &OrderPlaced) -> io::Result<Answer> {
        if self.down_file.as_ref().is_some_and(|file| file.exists()) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let declined = order.declined == Some(true) && !self.accepts_all;
        Ok(if declined {
            Answer::Declined
        } else {
            Answer::Paid
        })
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    probe::log_to_stderr();
    let bus = Bus::from_env().await?;
    probe::serve(bus.clone()).await?;
    let bank = Bank {
        accepts_all: env::var_os("ACCEPT_DECLINED").is_some(),
        down_file: env::var_os("BANK_DOWN_FILE").map(PathBuf::from),
    };
    bus.consumer("billing")?
        .on(invoice.with_state(bank))
        .run()
        .await?;
    bus.close().await;
    Ok(())
}

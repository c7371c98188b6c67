//! Publishing copies of dead letters through an exchange.

use std::time::Duration;

use lapin::Connection;
use tokio::time::sleep;

use super::super::{call::within, confirms::ConfirmChannel};
use crate::{
    error::{Error, ErrorKind},
    message::{Message, check_name},
    transport::Outgoing,
};

const ALARM_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Copier<'a> {
    connection: &'a Connection,
    exchange: &'a str,
    deadline: Duration,
    channel: Option<ConfirmChannel>,
}

/// Why a copy did not arrive.
pub(super) struct CopyError {
    pub error: Error,
    /// The queue refused it, as a full one does. It surely has not arrived, and may be sent again.
    pub is_refusal: bool,
}

impl<'a> Copier<'a> {
    pub fn new(connection: &'a Connection, exchange: &'a str, deadline: Duration) -> Self {
        Self {
            connection,
            exchange,
            deadline,
            channel: None,
        }
    }

    /// Sends a message that goes nowhere. An alarm or a missing permission stops it as they would
    /// stop a copy, but before any letter is taken.
    pub async fn probe(&mut self) -> Result<(), Error> {
        let status = self.connection.status();
        let alarm = async {
            while !status.blocked() {
                sleep(ALARM_POLL_INTERVAL).await;
            }
            Error::new(
                ErrorKind::BrokerUnavailable,
                "it is short of memory or disk",
            )
        };
        let answered = async {
            let probe = Outgoing {
                mandatory: false,
                ..self.outgoing(String::new(), Message::default())?
            };
            let mut channel = ConfirmChannel::open(self.connection, self.deadline).await?;
            for result in channel.send_all(vec![probe], self.deadline).await {
                result?;
            }
            self.channel = Some(channel);
            // Under an alarm the broker confirms this one message, and only then stops reading.
            within(self.deadline, self.connection.create_channel()).await?;
            Ok(())
        };
        tokio::select! {
            error = alarm => Err(error),
            outcome = answered => outcome,
        }
    }

    /// Sends each copy by its route, and gives their results in their order.
    pub async fn send(
        &mut self,
        copies: Vec<(String, Message)>,
    ) -> Result<Vec<Result<(), CopyError>>, Error> {
        if copies.is_empty() {
            return Ok(Vec::new());
        }
        let routes: Vec<_> = copies.iter().map(|(route, _)| route.clone()).collect();
        let copies = copies
            .into_iter()
            .map(|(route, copy)| self.outgoing(route, copy));
        let copies = copies.collect::<Result<_, _>>()?;
        let mut channel = match self.channel.take() {
            Some(channel) if channel.is_open() => channel,
            _ => ConfirmChannel::open(self.connection, self.deadline).await?,
        };
        let results = channel.send_all(copies, self.deadline).await;
        let is_open = channel.is_open();
        // A quorum queue that was full refuses the same channel until it is a fifth below its
        // limit. It lets a new one in as soon as there is room.
        if results.iter().all(Result::is_ok) {
            self.channel = Some(channel);
        }
        let explain = |error: Error, route| CopyError {
            is_refusal: is_open && error.kind() == ErrorKind::PublishNotConfirmed,
            error: error.during(format_args!("copying to {route}")),
        };
        Ok(results
            .into_iter()
            .zip(routes)
            .map(|(result, route)| result.map_err(|error| explain(error, route)))
            .collect())
    }

    fn outgoing(&self, route: String, message: Message) -> Result<Outgoing, Error> {
        check_name(&route)?;
        Ok(Outgoing {
            exchange: check_name(self.exchange)?.into(),
            routing_key: route,
            mandatory: true,
            message,
        })
    }
}

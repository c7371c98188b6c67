//! The properties of a `Raw` message as text, by their names in AMQP.

use std::collections::BTreeMap;

use super::encoded::{check_identifier, invalid};
use crate::{error::Error, message::Properties};

/// Those that a message has.
pub fn as_text(of: &Properties) -> BTreeMap<&'static str, String> {
    let all = [
        ("app_id", of.app_id.clone()),
        ("content_encoding", of.content_encoding.clone()),
        ("content_type", of.content_type.clone()),
        ("correlation_id", of.correlation_id.clone()),
        ("message_id", of.message_id.clone()),
        ("priority", of.priority.map(|it| it.to_string())),
        ("reply_to", of.reply_to.clone()),
        ("timestamp", of.timestamp.map(|it| it.to_string())),
        ("type", of.message_type.clone()),
        ("user_id", of.user_id.clone()),
    ];
    all.into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .collect()
}

/// Sets those that an application may choose. Of the others, `expiration` would lose the event,
/// `priority` reorder it, and `user_id` close the channel. The rest repeat the event's own fields.
pub(super) fn set(
    properties: &mut Properties,
    own: &BTreeMap<String, String>,
) -> Result<(), Error> {
    for (name, value) in own {
        let property = match name.as_str() {
            "app_id" => &mut properties.app_id,
            "content_encoding" => &mut properties.content_encoding,
            // The broker would close the channel.
            "reply_to" if value == "amq.rabbitmq.reply-to" => {
                return Err(invalid("the reply_to must be a queue, and no direct reply"));
            }
            "reply_to" => &mut properties.reply_to,
            "type" => &mut properties.message_type,
            _ => {
                return Err(invalid(format_args!(
                    "the property {name:.64} cannot be set: only app_id, content_encoding, \
                     reply_to and type can"
                )));
            }
        };
        check_identifier(name, value)?;
        *property = Some(value.clone());
    }
    Ok(())
}

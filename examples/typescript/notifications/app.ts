// `notifications` tells the customer of each parcel, with no database. Run `node app.ts`.

import { CloudEvent, HTTP } from 'cloudevents';
import express from 'express';

interface Parcel {
  orderId?: string;
}

const sidecar = process.env.SIDECAR_URL ?? 'http://127.0.0.1:7070';
const app = express();
// The broker takes events of 16 MiB, and Express by default only 100 KB.
const json = express.json({ limit: '16mb' });

app.post('/events/shipping.parcel.booked', json, async (request, response) => {
  const parcel = HTTP.toEvent<Parcel>(request) as CloudEvent<Parcel>;
  const orderId = parcel.data?.orderId;
  if (orderId === undefined) {
    // Dead at once. An exception would be a 500, and so a retry.
    response.status(422).set('Garenne-Error-Code', 'NO_ORDER_ID').end();
    return;
  }

  const traceparent = request.get('traceparent');
  const mail = new CloudEvent({
    // The same on a retry, so that a consumer can tell a duplicate. The SDK leaves headers encoded.
    id: `mail-${decodeURIComponent(parcel.id)}`,
    source: '/notifications',
    type: 'notifications.mail.sent',
    ...(traceparent && { traceparent }),
    data: { orderId },
  });
  const answer = await fetch(`${sidecar}/publish/notifications`, {
    method: 'POST',
    headers: { 'Content-Type': 'application/cloudevents+json' },
    body: JSON.stringify(mail),
  });
  const said = await answer.text();
  if (!answer.ok) throw new Error(said);
  console.log(`notified ${orderId}`);
  response.status(204).end();
});

const server = app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', (error) => {
  if (error) throw error;
});
process.on('SIGTERM', () => server.close());

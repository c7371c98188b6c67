// The service `shop`, on PostgreSQL and behind the sidecar. Run `node app.ts`.

import express, { type ErrorRequestHandler } from 'express';
import pg from 'pg';

const timeToPay = `${process.env.SECONDS_TO_PAY ?? 900} seconds`;
const connectionString = process.env.DATABASE_URL;
const pool = new pg.Pool({ connectionString, connectionTimeoutMillis: 5000 });
// A lost connection fails its next query. With no listener it would end the process.
pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}));
await pool.query(`
  SELECT pg_advisory_xact_lock(1);
  CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, paid boolean DEFAULT false);
  CREATE TABLE IF NOT EXISTS ledger (order_id text, cents bigint)`);

async function transaction(work: (tx: pg.PoolClient) => Promise<void>): Promise<void> {
  const tx = await pool.connect();
  try {
    await tx.query('BEGIN');
    await work(tx);
    await tx.query('COMMIT');
    tx.release();
  } catch (error) {
    tx.release(true); // closes the connection, which rolls back
    throw error;
  }
}

// The broker takes events of 16 MiB, and Express by default only 100 KB.
const app = express().use(express.json({ limit: '16mb' }));

app.post(['/orders', '/events/:type'], ({ body }, response, next) => {
  if (typeof body?.id === 'string' && Number.isSafeInteger(body.cents)) next();
  else response.status(422).set('Garenne-Error-Code', 'NO_ORDER').end(); // an event is dead at once
});

// The order, its event and its expiry exist together, or not at all.
app.post('/orders', async ({ body: order }, response) => {
  await transaction(async (tx) => {
    const { id } = order;
    const added = await tx.query('INSERT INTO orders VALUES ($1) ON CONFLICT DO NOTHING', [id]);
    if (added.rowCount === 0) return;
    const placed = "SELECT garenne.publish('shop', 'shop.order.placed', $1, key => $2)";
    await tx.query(placed, [order, id]);
    const expired = `SELECT garenne.publish('shop', 'shop.order.expired', $1,
                                            key => $2, id => $3, publish_at => now() + $4)`;
    await tx.query(expired, [order, id, `expire-${id}`, timeToPay]);
  });
  response.status(204).end();
});

// An order is paid or it expires, and never both.
app.post('/orders/:id/payment', async (request, response) => {
  const { rows } = await pool.query<{ paid: boolean }>(
    `UPDATE orders SET paid = paid OR garenne.cancel('shop', 'expire-' || id)
     WHERE id = $1 RETURNING paid`,
    [request.params.id],
  );
  if (rows[0]?.paid) response.status(204).end();
  else response.status(409).send('the order has expired, or was never placed');
});

// An event may come twice, and is booked once.
app.post('/events/:type', async (request, response) => {
  const id: string = request.body.id;
  const cents = request.body.cents * (request.params.type === 'shop.order.expired' ? -1 : 1);
  await transaction(async (tx) => {
    const key = request.get('Garenne-Inbox-Key');
    const { rows } = await tx.query('SELECT garenne.first_time($1)', [key]);
    if (!rows[0].first_time) return;
    await tx.query('INSERT INTO ledger VALUES ($1, $2)', [id, cents]);
    // Not in the answer, which can be lost after the commit.
    const booked = "SELECT garenne.publish('shop', 'shop.ledger.booked', $1, traceparent => $2)";
    await tx.query(booked, [{ id, cents }, request.get('traceparent')]);
  });
  response.status(204).end();
});

// While the database is down, a 503 pauses the deliveries and spends no attempt. A 500 is a retry.
app.use(((error, _request, response, _next) => {
  console.error(error);
  const isRefusal = error instanceof pg.DatabaseError && !/^(08|53|57)/.test(error.code ?? '');
  response.status(error.status ?? (isRefusal ? 500 : 503)).end();
}) satisfies ErrorRequestHandler);

const server = app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', (error) => {
  if (error) throw error;
});
process.on('SIGTERM', () => server.close(() => pool.end()));

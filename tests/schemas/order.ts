// An order as a zod schema. Run it to print its JSON Schemas.

import { z } from 'zod';

export const OrderPlaced = z.object({
  id: z.string(),
  cents: z.uint32(),
  currency: z.enum(['EUR', 'USD']),
  lines: z.array(z.object({ sku: z.string(), quantity: z.uint32() }).meta({ id: 'Line' })),
  address: z.object({ city: z.string() }).nullish(),
});

// zod's default, `output`, forbids further fields, which a reader must not.
export const reads = z.toJSONSchema(OrderPlaced, { io: 'input' });
export const writes = z.toJSONSchema(OrderPlaced, { io: 'output' });

if (import.meta.main) console.log(JSON.stringify({ reads, writes }));

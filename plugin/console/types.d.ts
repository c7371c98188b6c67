// The answers of `kubectl garenne ui`, and what the modules of the page share.

export interface Counts {
  consumers?: number;
  pending?: number;
  retrying?: number;
  dead?: number;
}

export interface EventStatus extends Counts {
  type: string;
  delivery?: string;
  format?: string;
  retiring?: boolean;
}

export interface Resource extends Counts {
  kind: 'EventConsumer' | 'EventExchange' | 'EventPublisher';
  namespace: string;
  name: string;
  ready: boolean;
  freshness: 'current' | 'stale' | 'unknown';
  /** For a stale one, when its operator last ran. */
  countedAt?: string;
  findings: Finding[];
  ordered?: boolean;
  blocked?: boolean;
  unrouted?: number;
  events?: EventStatus[];
  deletedConsumers?: {
    name: string;
    resource?: { namespace: string; name: string };
    types: string[];
    dead: number | null;
    waiting: number | null;
    findings: Finding[];
  }[];
  wiring: { exchange: string; publishes: string[]; writes: Schema[]; reads: Schema[] };
}

export interface Schema {
  type: string;
  version: number;
  text: string;
}

export interface Overview {
  context: string;
  /** `null` for all. */
  namespace: string | null;
  /** From manifests, with no operator. */
  isStandalone: boolean;
  isReadOnly: boolean;
  /** Set by the page, when it has had no answer for a while. */
  isOutdated?: boolean;
  resources: Resource[];
  unreadable: string[];
}

export interface Name {
  namespace: string;
  consumer: string;
}

export interface Cause {
  type: string;
  reason: string;
  code: string | null;
  location?: string;
}

export interface Filter {
  search: string;
  cause: Cause | null;
}

export interface Summary extends Cause {
  id: string;
  attempt: number;
  deadAt: string | null;
  deadBy: string | null;
  detail?: string;
}

export interface Listed {
  number: number;
  key: string;
  summary: Summary;
}

export interface Group {
  cause: Cause;
  count: number;
  first: string | null;
  last: string | null;
}

export interface Page {
  takenAt: string;
  isPartial: boolean;
  total: number;
  groups: Group[];
  matching: number;
  offset: number;
  pageSize: number;
  rows: Listed[];
}

export interface Letter extends Listed {
  takenAt: string;
  risk: string | null;
  isEditRisky: boolean;
  about: {
    errorMessage: string | null;
    tenant: string | null;
    key: string | null;
    correlationId: string | null;
    properties: Record<string, unknown>;
    headers: Record<string, unknown>;
  };
  body: Body;
}

export interface Body {
  /** JSON is indented. */
  text: string;
  /** Exactly as it is, if it is text and not cut. */
  source: string | null;
  bytes: number;
  isBase64: boolean;
  isCut: boolean;
}

export interface Editing {
  id: string;
  body: Body;
  effect: string;
  /** The label of the button. */
  action: string;
  /** What the user must accept first. */
  risk: string | null;
  caution: Child;
  /** Fails unless the new body has been taken. */
  send(body: string, takesRisk: boolean): Promise<unknown>;
}

export interface Words {
  noun: string;
  fullNoun: string;
  /** The title of the column of times. */
  when: string;
  replayEffect: string;
  canDieAgain: boolean;
}

export type Action = 'replay' | 'purge';
export type Choice = { numbers: number[] } | { filter: Filter };

export interface Chosen extends Name {
  takenAt: string;
  action: Action;
  choice: Choice;
}

export interface Preview {
  count: number;
  causes: (Cause & { count: number })[];
  risks: { count: number; why: string }[];
}

export interface Job {
  startedAt: string;
  kind: 'scan' | 'edit' | Action;
  /** The page sets `lost`, for a job that the plugin no longer knows. */
  phase: 'running' | 'done' | 'cancelled' | 'failed' | 'lost';
  isCancelling: boolean;
  done: number;
  total: number;
  planned: number;
  settled: number;
  inDoubt: number;
  gone: number;
  diedAgain: number;
  notes: string[];
  error: string | null;
}

/** An event that blocks its key. A pod of an earlier release gives no digest and no extent. */
export interface Blocking {
  digest: string | null;
  summary: Summary;
  errorMessage: string | null;
  extent: {
    since: string | null;
    partition: number;
    key: string | null;
    waiting: number;
    held: number;
    window: number;
  } | null;
  /** A large one must be asked for. */
  body?: Body | null;
}

export type BlockAction = { action: 'show' | 'skip' } | { action: 'edit'; body: string };

/** Each verb's request and answer. */
export interface Traced {
  id: string;
  type: string;
  occurredAt: string | null;
  key: string | null;
  correlationId: string | null;
  consumers: {
    namespace: string;
    name: string;
    state: 'dead' | 'blocked' | 'noFailure' | 'unknown';
    detail: string;
  }[];
}

export interface Draft {
  spec: { since: string; until: string; consumerRef: { name: string } };
  notes: string[];
}

export interface Standing {
  events: number;
  types: { type: string; events: number; leftOut: number }[];
  isComplete: boolean;
  failure: string | null;
  holdUp: string | null;
  warnings: string[];
}

export interface Calls {
  trace: [
    { namespace: string; exchange: string; text: string; since: string | null },
    { id: string },
  ];
  traced: [{ id: string }, { job: Job; found: { events: Traced[]; older: number } | null }];
  /** The answer has the one field that its step gives. */
  replay: [
    { namespace: string; draft?: object; start?: object; follow?: string; stop?: string },
    { draft: Draft; name: string; standing: Standing },
  ];
  overview: [object, Overview];
  scan: [Name, Job];
  job: [Name, Job | null];
  cancel: [Name, Job | null];
  letters: [Name & { filter: Filter; page: number }, Page | null];
  letter: [Name & { key: string }, Letter | null];
  blocks: [Name, Blocking[]];
  block: [Name & { digest: string | null } & BlockAction, { event: Blocking; job: Job }];
  preview: [Chosen & { takesRisks: boolean }, Preview];
  settle: [Chosen & { takesRisks: boolean; count: number; rate: string | null }, Job];
  edit: [Name & { key: string; body: string; riskTaken: string | null }, Job];
}

export type Tone = 'bad' | 'warn' | 'unknown' | 'info' | 'good';

export interface Finding {
  severity: Tone;
  label: string;
  /** Absent where the counts say it all. */
  detail?: string;
}

/** What a list of letters must know of the consumer or exchange that keeps them. */
export interface Owner {
  freshness: Resource['freshness'];
  dead?: number;
  isDeleted?: boolean;
  ordered?: boolean;
}

/** An EventConsumer, or what a deleted one has left. */
export interface Consumer extends Counts, Owner {
  namespace: string;
  name: string;
  /** What the plugin's calls name it by. */
  target: Name;
  exchange: string;
  isDeleted: boolean;
  blocked?: boolean;
  events: EventStatus[];
  findings: Finding[];
}

export interface FlowNode {
  id: string;
  column: 'source' | 'type' | 'consumer';
  /** Empty for a type. */
  namespace: string;
  name: string;
  /** What it publishes or takes. */
  types: string[];
  findings: Finding[];
  note?: string;
  href?: string;
  consumer?: Consumer;
}

export interface Edge {
  from: string;
  to: string;
  hasDead: boolean;
}

export interface Graph {
  exchange: string;
  nodes: FlowNode[];
  edges: Edge[];
}

export interface View {
  title: string;
  element: HTMLElement;
  /** The cluster's state has changed. */
  update(overview: Overview): void;
  /** The URL's query has changed. */
  navigated?(): void;
  close?(): void;
}

export type Child = Node | string | null | undefined | false | Child[];
export type Attributes = Record<string, string | number | boolean | undefined | (() => unknown)>;

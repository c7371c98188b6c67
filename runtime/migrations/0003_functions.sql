-- The functions by which any language uses the outbox and the inbox. They need PostgreSQL 13.

-- The key that a handler gave its result, for when a duplicate sends that again.
ALTER TABLE garenne_inbox ADD COLUMN result_key text;
ALTER TABLE garenne_claims ADD COLUMN result_key text;

-- Writes an event, and gives its id. Only a relay knows the type's format, so the row holds a draft, which that encodes.
-- `anycompatible` takes json, jsonb, text and an untyped parameter alike. No error quotes a value.
CREATE FUNCTION publish(
    publisher      text,
    type           text,
    payload        anycompatible,
    id             text        DEFAULT NULL,
    key            text        DEFAULT NULL,
    version        bigint      DEFAULT NULL,
    correlation_id text        DEFAULT NULL,
    tenant_id      text        DEFAULT NULL,
    traceparent    text        DEFAULT NULL,
    publish_at     timestamptz DEFAULT NULL
) RETURNS text LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    fault text := CASE
        WHEN (publisher COLLATE "C" ~ '^[a-z0-9.-]+$' AND length(publisher) <= 253) IS NOT TRUE
            THEN 'publisher must be the name of an EventPublisher: lower-case letters, digits, - and .'
        WHEN (type COLLATE "C" ~ '^[A-Za-z0-9_:/-]+(?:[.][A-Za-z0-9_:/-]+)*$' AND length(type) <= 175) IS NOT TRUE
            THEN 'type must be words of letters, digits, _, :, / and - joined by dots, of up to 175 characters'
        WHEN octet_length(id) NOT BETWEEN 1 AND 255 THEN 'id must have 1 to 255 bytes'
        WHEN octet_length(key) NOT BETWEEN 1 AND 255 THEN 'key must have 1 to 255 bytes'
        WHEN version NOT BETWEEN 0 AND 4294967295 THEN 'version must be from 0 to 4294967295'
        WHEN octet_length(correlation_id) > 8192 THEN 'correlation_id may have 8192 bytes'
        WHEN tenant_id COLLATE "C" !~ '^[A-Za-z0-9_-]{1,63}$' THEN 'tenant_id must be 1 to 63 letters, digits, _ or -'
        WHEN NOT isfinite(publish_at) THEN 'publish_at must be finite'
        WHEN payload IS NULL THEN 'payload must not be NULL: for no data, pass ''null'''
    END;
    body json;
    draft text;
BEGIN
    BEGIN
        body := payload::text::json;
    EXCEPTION
        WHEN data_exception THEN fault := 'payload is not JSON';
        WHEN statement_too_complex THEN fault := 'payload nests too deeply';
    END;
    IF fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'publish: ' || fault;
    END IF;

    id := coalesce(id, gen_random_uuid()::text);
    -- A trace comes from a request's header, and a bad one must not fail the transaction.
    draft := '{"draft":' || pg_catalog.json_build_array(
        id, type, coalesce(version, 1), statement_timestamp(), key, correlation_id, tenant_id,
        CASE WHEN octet_length(traceparent) <= 8192 THEN traceparent END, body)::text || '}';
    IF publish_at IS NULL THEN
        INSERT INTO garenne_outbox (publisher, event_type, event_id, event_key, envelope)
        VALUES (publisher, type, id, key, draft);
    ELSE
        INSERT INTO garenne_scheduled (publisher, event_type, event_id, event_key, envelope, due_at)
        VALUES (publisher, type, id, key, draft, publish_at);
    END IF;
    RETURN id;
END $$;

-- Wakes the relays as a draft is committed. Transactions that notify commit one at a time, each with a flush of its own.
-- So of those that commit together only one notifies, and a relay looks again a moment later.
CREATE FUNCTION garenne_notify() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    outbox text := TG_TABLE_SCHEMA::text || '/' || NEW.publisher;
BEGIN
    IF current_setting('garenne.notify', true) IS DISTINCT FROM 'off'
        AND pg_try_advisory_xact_lock(x'6761726e'::integer, hashtext(outbox))
    THEN
        -- An assignment skips the executor, which PERFORM would start.
        outbox := pg_notify('garenne_drafts', outbox);
    END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER garenne_notify AFTER INSERT ON garenne_outbox INITIALLY DEFERRED
    FOR EACH ROW WHEN (starts_with(NEW.envelope, '{"draft":')) EXECUTE FUNCTION garenne_notify();

-- Cancels a scheduled event, and gives whether that came in time.
CREATE FUNCTION cancel(publisher text, id text) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN
    IF publisher IS NULL OR id IS NULL THEN
        RAISE invalid_parameter_value
            USING MESSAGE = 'cancel: ' || CASE WHEN id IS NULL THEN 'id' ELSE 'publisher' END || ' must not be NULL';
    END IF;
    DELETE FROM garenne_scheduled AS event
    WHERE event.publisher = cancel.publisher COLLATE "default" AND event.event_id = id COLLATE "C";
    RETURN FOUND;
END $$;

-- Marks an event as handled, and gives false if it was already. The key is Base64 of a JSON array: the consumer, the type,
-- the id, and what follows the handler's name in the mark. It never reads the table, which at SERIALIZABLE would conflict
-- with the marks of other events.
CREATE FUNCTION first_time(key text, handler text DEFAULT '', keep interval DEFAULT '30 days')
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
    parts json;
    fault text;
BEGIN
    BEGIN
        parts := convert_from(decode(key, 'base64'), 'UTF8')::json;
    EXCEPTION WHEN data_exception THEN NULL;
    END;
    fault := CASE
        WHEN parts ->> 3 IS NULL THEN 'key must be the value of the header Garenne-Inbox-Key'
        WHEN (octet_length(handler) <= 255) IS NOT TRUE THEN 'handler must be a text of up to 255 bytes'
        WHEN (keep > interval '0') IS NOT TRUE THEN 'keep must be above 0'
    END;
    IF fault IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'first_time: ' || fault;
    END IF;
    INSERT INTO garenne_inbox (consumer, event_type, event_id, handler, expires_at)
    VALUES (parts ->> 0, parts ->> 1, parts ->> 2, handler || (parts ->> 3), now() + keep)
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;

-- The rest is for whoever is on call. It runs with the caller's own privileges on the tables.

-- The events that are parked, that have failed, or that no relay has taken for a minute.
CREATE FUNCTION stuck_events() RETURNS TABLE (
    publisher text, type text, id text, key text, state text, error_code text, created_at timestamptz, content text
) LANGUAGE sql STABLE AS $$
    SELECT publisher, event_type, event_id, event_key,
           CASE WHEN parked_at IS NOT NULL THEN 'parked' WHEN failures > 0 THEN 'failed' ELSE 'overdue' END,
           error_code, created_at, envelope
    FROM garenne_outbox WHERE parked_at IS NOT NULL OR failures > 0 OR due_at < now() - interval '1 minute'
    UNION ALL
    SELECT publisher, event_type, event_id, event_key, 'overdue', NULL, created_at, envelope
    FROM garenne_scheduled WHERE greatest(due_at, created_at) < now() - interval '1 minute'
    ORDER BY created_at
$$;

-- Makes the events due that were delayed behind another of their key. A relay delays those again that still have to wait.
CREATE FUNCTION garenne_release_held(publisher text) RETURNS void LANGUAGE sql AS $$
    UPDATE garenne_outbox SET due_at = now()
    WHERE publisher = $1 AND event_key IS NOT NULL AND failures = 0 AND due_at > now()
$$;

-- Makes a parked event pending again, or with no id all of them. Gives their number.
CREATE FUNCTION revive(publisher text, id text DEFAULT NULL) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    revived bigint;
BEGIN
    UPDATE garenne_outbox AS event SET parked_at = NULL, failures = 0, refusals = 0, due_at = now()
    WHERE event.publisher = revive.publisher AND parked_at IS NOT NULL AND (id IS NULL OR event_id = id);
    GET DIAGNOSTICS revived = ROW_COUNT;
    PERFORM garenne_release_held(publisher) WHERE revived > 0;
    RETURN revived;
END $$;

-- Deletes the stuck events with this id from the outbox, and gives their number.
CREATE FUNCTION discard(publisher text, id text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    discarded bigint;
BEGIN
    DELETE FROM garenne_outbox AS event
    WHERE event.publisher = discard.publisher AND event_id = id
      AND (parked_at IS NOT NULL OR failures > 0 OR due_at < now() - interval '1 minute');
    GET DIAGNOSTICS discarded = ROW_COUNT;
    PERFORM garenne_release_held(publisher) WHERE discarded > 0;
    RETURN discarded;
END $$;

-- No caller's search_path or temporary table may stand in for what the functions name. Those that run as their owner
-- need a grant.
DO $$
DECLARE
    signature text;
BEGIN
    FOREACH signature IN ARRAY ARRAY[
        'publish(text, text, anycompatible, text, text, bigint, text, text, text, timestamptz)',
        'garenne_notify()', 'cancel(text, text)', 'first_time(text, text, interval)',
        'stuck_events()', 'garenne_release_held(text)', 'revive(text, text)', 'discard(text, text)'
    ] LOOP
        EXECUTE format('ALTER FUNCTION %1$I.%2$s SET search_path = %1$I, pg_temp', current_schema(), signature);
        IF (SELECT prosecdef FROM pg_proc WHERE oid = signature::regprocedure) THEN
            EXECUTE format('REVOKE ALL ON FUNCTION %I.%s FROM PUBLIC', current_schema(), signature);
        END IF;
    END LOOP;
END $$;

INSERT INTO garenne_migrations (version) VALUES (3);

CREATE TABLE public.members (
    id integer NOT NULL,
    name character varying NOT NULL,
    email character varying NOT NULL,
    phone character varying,
    slack character varying
);


CREATE SEQUENCE public.members_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE public.members_id_seq OWNED BY public.members.id;


CREATE TABLE public.notify_broadcasts (
    id character varying(48) NOT NULL COLLATE pg_catalog."C",
    recipient character varying(255) NOT NULL COLLATE pg_catalog."C",
    body text NOT NULL,
    sent_at double precision NOT NULL
);


CREATE TABLE public.notify_controls (
    name character varying(100) NOT NULL COLLATE pg_catalog."C",
    value character varying(100) NOT NULL COLLATE pg_catalog."C"
);


CREATE TABLE public.notify_deliveries (
    id character varying(100) NOT NULL COLLATE pg_catalog."C",
    notification character varying(255) NOT NULL COLLATE pg_catalog."C",
    recipient character varying(255) COLLATE pg_catalog."C",
    channel character varying(40) NOT NULL COLLATE pg_catalog."C",
    route text,
    address character varying(255) COLLATE pg_catalog."C",
    state character varying(16) NOT NULL COLLATE pg_catalog."C",
    reason text,
    attempts integer NOT NULL,
    errors text,
    provider_id character varying(255) COLLATE pg_catalog."C",
    job_id character varying(100) COLLATE pg_catalog."C",
    tags text,
    updated_at timestamp without time zone NOT NULL
);


CREATE TABLE public.notify_digest_items (
    id character varying(200) NOT NULL COLLATE pg_catalog."C",
    recipient character varying(255) COLLATE pg_catalog."C",
    envelope text NOT NULL,
    failed_job character varying(100) COLLATE pg_catalog."C",
    orphaned_at double precision
);


CREATE TABLE public.notify_digests (
    id character varying(32) NOT NULL COLLATE pg_catalog."C",
    recipient character varying(255) COLLATE pg_catalog."C",
    job_id character varying(100) NOT NULL COLLATE pg_catalog."C",
    size integer NOT NULL,
    weight integer NOT NULL,
    due_at double precision NOT NULL
);


CREATE TABLE public.notify_failed_jobs (
    id character varying(100) NOT NULL COLLATE pg_catalog."C",
    queue character varying(64) NOT NULL COLLATE pg_catalog."C",
    lane character varying(40) NOT NULL COLLATE pg_catalog."C",
    connection character varying(64) NOT NULL COLLATE pg_catalog."C",
    ranking smallint NOT NULL,
    name character varying(255) NOT NULL COLLATE pg_catalog."C",
    recipient character varying(255) COLLATE pg_catalog."C",
    envelope text NOT NULL,
    history text NOT NULL,
    error text NOT NULL,
    cause character varying(32) NOT NULL COLLATE pg_catalog."C",
    traceback text,
    tags text,
    failed_at timestamp without time zone NOT NULL,
    erase_at double precision
);


CREATE TABLE public.notify_feeds (
    recipient character varying(255) NOT NULL COLLATE pg_catalog."C",
    "position" bigint NOT NULL
);


CREATE TABLE public.notify_forgotten (
    digest character varying(32) NOT NULL COLLATE pg_catalog."C",
    deleted_at double precision NOT NULL,
    erased_at double precision NOT NULL,
    recipient character varying(255) COLLATE pg_catalog."C"
);


CREATE TABLE public.notify_groups (
    id character varying(32) NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    callbacks text,
    is_batch smallint NOT NULL,
    cancelled_at double precision,
    finished_at double precision
);


CREATE TABLE public.notify_inbox (
    recipient character varying(255) NOT NULL COLLATE pg_catalog."C",
    id character varying(40) NOT NULL COLLATE pg_catalog."C",
    type character varying(255) NOT NULL COLLATE pg_catalog."C",
    data text NOT NULL,
    created_at timestamp without time zone NOT NULL,
    read_at timestamp without time zone,
    unread smallint NOT NULL
);


CREATE TABLE public.notify_jobs (
    id character varying(100) NOT NULL COLLATE pg_catalog."C",
    line character varying(200) NOT NULL COLLATE pg_catalog."C",
    due_at double precision NOT NULL,
    leased_until double precision NOT NULL,
    token character varying(64) COLLATE pg_catalog."C",
    crashes integer NOT NULL,
    leg bigint NOT NULL,
    envelope text NOT NULL,
    history text
);


CREATE TABLE public.notify_keys (
    name character varying(255) NOT NULL COLLATE pg_catalog."C",
    owner character varying(170) NOT NULL COLLATE pg_catalog."C",
    expires_at double precision NOT NULL
);


CREATE TABLE public.notify_parts (
    id character varying(255) NOT NULL COLLATE pg_catalog."C",
    delivery_id character varying(100) COLLATE pg_catalog."C",
    context text,
    state character varying(16) COLLATE pg_catalog."C",
    reason text,
    is_dead smallint,
    noted_at double precision NOT NULL,
    erase_at double precision
);


CREATE TABLE public.notify_preferences (
    recipient character varying(255) NOT NULL COLLATE pg_catalog."C",
    choices text NOT NULL
);


CREATE TABLE public.notify_rates (
    name character varying(255) NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    expires_at double precision NOT NULL
);


CREATE TABLE public.notify_schema_version (
    version_num character varying(32) NOT NULL
);


CREATE TABLE public.notify_steps (
    chain_id character varying(32) NOT NULL COLLATE pg_catalog."C",
    "position" integer NOT NULL,
    plan text NOT NULL
);


CREATE TABLE public.notify_suppressions (
    id character varying(400) NOT NULL COLLATE pg_catalog."C",
    reason text NOT NULL,
    delivery_id character varying(100) COLLATE pg_catalog."C",
    created_at timestamp without time zone NOT NULL
);


CREATE TABLE public.notify_tickets (
    id character varying(120) NOT NULL COLLATE pg_catalog."C",
    taker character varying(16) NOT NULL COLLATE pg_catalog."C",
    taken_at double precision NOT NULL
);


CREATE TABLE public.notify_ticks (
    id character varying(48) NOT NULL COLLATE pg_catalog."C",
    name character varying(255) NOT NULL COLLATE pg_catalog."C",
    due_at double precision NOT NULL,
    owner character varying(16) NOT NULL COLLATE pg_catalog."C",
    host character varying(255) NOT NULL COLLATE pg_catalog."C",
    state character varying(16) NOT NULL COLLATE pg_catalog."C",
    reason text,
    started_at double precision NOT NULL,
    alive_until double precision NOT NULL,
    ended_at double precision
);


CREATE TABLE public.notify_totals (
    id character varying(130) NOT NULL COLLATE pg_catalog."C",
    done bigint NOT NULL,
    retried bigint NOT NULL,
    failed bigint NOT NULL,
    skipped bigint NOT NULL,
    wait_seconds double precision NOT NULL,
    run_seconds double precision NOT NULL
);


CREATE TABLE public.notify_workers (
    id character varying(32) NOT NULL COLLATE pg_catalog."C",
    host character varying(255) NOT NULL COLLATE pg_catalog."C",
    pid integer NOT NULL,
    queues text,
    pool character varying(64) COLLATE pg_catalog."C",
    connection character varying(64) COLLATE pg_catalog."C",
    started_at timestamp without time zone NOT NULL,
    alive_until double precision NOT NULL
);


CREATE TABLE public.orders (
    id integer NOT NULL,
    item character varying NOT NULL
);


CREATE SEQUENCE public.orders_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER SEQUENCE public.orders_id_seq OWNED BY public.orders.id;


CREATE TABLE public.saved (
    name character varying NOT NULL,
    value character varying NOT NULL
);


ALTER TABLE ONLY public.members ALTER COLUMN id SET DEFAULT nextval('public.members_id_seq'::regclass);


ALTER TABLE ONLY public.orders ALTER COLUMN id SET DEFAULT nextval('public.orders_id_seq'::regclass);


INSERT INTO public.members VALUES (1, 'ada', 'ada@example.com', '+14155550100', '#ada');
INSERT INTO public.members VALUES (2, 'bob', 'bob@example.com', '+14155550101', NULL);
INSERT INTO public.members VALUES (3, 'cleo', 'moved@example.com', '+14155550103', '#moved');
INSERT INTO public.members VALUES (4, 'dan', 'dan@example.com', NULL, NULL);
INSERT INTO public.members VALUES (5, 'no-news', 'no-news@example.com', NULL, NULL);
INSERT INTO public.members VALUES (6, 'no-mail', 'no-mail@example.com', NULL, NULL);
INSERT INTO public.members VALUES (7, 'no-news-mail', 'no-news-mail@example.com', NULL, NULL);
INSERT INTO public.members VALUES (8, 'only-news', 'only-news@example.com', NULL, NULL);
INSERT INTO public.members VALUES (9, 'mail-again', 'mail-again@example.com', NULL, NULL);
INSERT INTO public.members VALUES (10, 'asleep', 'asleep@example.com', NULL, NULL);
INSERT INTO public.members VALUES (11, 'forgotten', 'forgotten@example.com', NULL, NULL);
INSERT INTO public.members VALUES (13, 'successor', 'successor@example.com', NULL, NULL);


INSERT INTO public.notify_deliveries VALUES ('0647a2cc6a12500e0ee3599590.push', 'Watched', 'members:1', 'push', NULL, NULL, 'failed', 'No.', 1, '[{"at":1767614490.080456,"message":"No."}]', NULL, NULL, NULL, '2026-01-05 12:01:30.085419');
INSERT INTO public.notify_deliveries VALUES ('0647a2cc6a0b9142a6ec63c971.push', 'Watched', 'members:1', 'push', NULL, NULL, 'sent', NULL, 1, NULL, 'id of accepted', NULL, NULL, '2026-01-05 12:01:30.085419');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1c8ee70b17daa1fadb6.mail', 'QueueAlert', 'recipient:b80e2ae633cb2d30d8b66cf2989aebda', 'mail', 'ops@example.com', 'ops@example.com', 'sent', NULL, 1, NULL, '<0647a2d1c8ee70b17daa1fadb6.mail@example.com>', NULL, NULL, '2026-01-05 12:01:30.144368');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1c954031d1dde79d89f.mail', 'QueueAlert', 'recipient:b80e2ae633cb2d30d8b66cf2989aebda', 'mail', 'ops@example.com', 'ops@example.com', 'sent', NULL, 1, NULL, '<0647a2d1c954031d1dde79d89f.mail@example.com>', NULL, NULL, '2026-01-05 12:01:30.170371');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1cd0de8692647c5bc29.database', 'Reminder', 'members:2', 'database', NULL, NULL, 'sent', NULL, 1, NULL, NULL, NULL, '["reminder"]', '2026-01-05 12:01:30.439207');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1cd233334a09665178d.database', 'Reminder', 'members:2', 'database', NULL, NULL, 'sent', NULL, 1, NULL, NULL, NULL, '["reminder"]', '2026-01-05 12:01:30.439207');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1cd08e6a5289be36367.slack', 'Say', 'members:1', 'slack', '#ada', '#ada', 'retrying', 'Slack cannot take the message now (HTTP 503). 1 of 2 posts are out.', 1, '[{"at":1767614490.455822,"message":"Slack cannot take the message now (HTTP 503). 1 of 2 posts are out."}]', NULL, NULL, NULL, '2026-01-05 12:01:30.458676');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1ce41ab5d7604be812f.push', 'Comment', 'members:2', 'push', NULL, NULL, 'failed', 'No.', 1, '[{"at":1767618090.553413,"message":"No."}]', NULL, '0647a2d1ce773a53218deea150.push', NULL, '2026-01-05 13:01:30.55664');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1ce44281785f3c4cc82.push', 'Comment', 'members:2', 'push', NULL, NULL, 'failed', 'No.', 1, '[{"at":1767618090.553413,"message":"No."}]', NULL, '0647a2d1ce773a53218deea150.push', NULL, '2026-01-05 13:01:30.55664');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1cfb232ba09ef803e98.mail', 'Comment', 'members:1', 'mail', NULL, NULL, 'retrying', 'digest', 0, NULL, NULL, '0647a2d1cfee9e04d972c93af3.mail', NULL, '2026-01-05 12:01:30.603165');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1cfb6d7a50cf2e2524a.mail', 'Comment', 'members:2', 'mail', NULL, NULL, 'retrying', 'digest', 0, NULL, NULL, '0647a2d1cfee9e62c30d551cda.mail', NULL, '2026-01-05 12:01:30.603165');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1cfb9f8c30724ef7964.mail', 'Comment', 'members:1', 'mail', NULL, NULL, 'retrying', 'digest', 0, NULL, NULL, '0647a2d1cfee9e04d972c93af3.mail', NULL, '2026-01-05 12:01:30.603165');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1d051d3d165146b6b61.sms', 'Say', 'members:1', 'sms', '+14155550100', '+14155550100', 'sent', NULL, 1, NULL, 'SMS00001', NULL, NULL, '2026-01-05 12:01:30.653962');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1d123e6828a4d32e3ce.sms', 'Say', 'members:2', 'sms', '+14155550101', '+14155550101', 'sent', NULL, 1, NULL, 'SMS00002', NULL, NULL, '2026-01-05 12:01:30.707123');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1d1f0794443b98497e0.slack', 'SlackOrLaterSms', 'members:2', 'slack', NULL, NULL, 'skipped', 'no_route', 0, NULL, NULL, NULL, NULL, '2026-01-05 12:01:30.75032');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1d459bd20d152090f28.mail', 'Say', 'members:1', 'mail', 'ada@example.com', 'ada@example.com', 'sent', NULL, 1, NULL, '<0647a2d1d459bd20d152090f28.mail@example.com>', NULL, NULL, '2026-01-05 12:01:30.914265');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1d58cf9e2001cf3e0fc.mail', 'News', 'members:4', 'mail', 'dan@example.com', 'dan@example.com', 'sent', NULL, 1, NULL, '<0647a2d1d58cf9e2001cf3e0fc.mail@example.com>', NULL, NULL, '2026-01-05 12:01:30.992106');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1d64781f91f02422f44.mail', 'News', 'recipient:94a8eea7ace3c2137e8cff7ef27da804', 'mail', 'reader@example.com', 'reader@example.com', 'sent', NULL, 1, NULL, '<0647a2d1d64781f91f02422f44.mail@example.com>', NULL, NULL, '2026-01-05 12:01:31.038827');
INSERT INTO public.notify_deliveries VALUES ('0647a2d1d728ae635004357e90.mail', 'News', 'members:10', 'mail', NULL, NULL, 'retrying', 'quiet_hours', 0, NULL, NULL, NULL, NULL, '2026-01-05 12:01:31.094987');


INSERT INTO public.notify_digest_items VALUES ('0647a2d1ce773a53218deea150.push/0647a2d1ce41ab5d7604be812f.push', 'members:2', '{"v":1,"kind":"delivery","name":"tests.store.released.application:Comment","created_at":1767614490.4933548,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Comment","v":{"text":"x","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[2]}},"recipient":"members:2","details":{"channel":"push","digest":{"key":"1938883372a69954dceda8b4b84d03a3","seconds":3600.0}}}', '0647a2d1ce773a53218deea150.push', NULL);
INSERT INTO public.notify_digest_items VALUES ('0647a2d1ce773a53218deea150.push/0647a2d1ce44281785f3c4cc82.push', 'members:2', '{"v":1,"kind":"delivery","name":"tests.store.released.application:Comment","created_at":1767614490.4939919,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Comment","v":{"text":"y","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[2]}},"recipient":"members:2","details":{"channel":"push","digest":{"key":"1938883372a69954dceda8b4b84d03a3","seconds":3600.0}}}', '0647a2d1ce773a53218deea150.push', NULL);
INSERT INTO public.notify_digest_items VALUES ('0647a2d1cfee9e04d972c93af3.mail/0647a2d1cfb232ba09ef803e98.mail', 'members:1', '{"v":1,"kind":"delivery","name":"tests.store.released.application:Comment","created_at":1767614490.5876985,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Comment","v":{"text":"one","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail","digest":{"key":"bd416a045ceb84dae9f2029c0ba92e9f","seconds":3600.0}}}', NULL, NULL);
INSERT INTO public.notify_digest_items VALUES ('0647a2d1cfee9e04d972c93af3.mail/0647a2d1cfb9f8c30724ef7964.mail', 'members:1', '{"v":1,"kind":"delivery","name":"tests.store.released.application:Comment","created_at":1767614490.5896883,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Comment","v":{"text":"two","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail","digest":{"key":"bd416a045ceb84dae9f2029c0ba92e9f","seconds":3600.0}}}', NULL, NULL);
INSERT INTO public.notify_digest_items VALUES ('0647a2d1cfee9e62c30d551cda.mail/0647a2d1cfb6d7a50cf2e2524a.mail', 'members:2', '{"v":1,"kind":"delivery","name":"tests.store.released.application:Comment","created_at":1767614490.5888867,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Comment","v":{"text":"other","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[2]}},"recipient":"members:2","details":{"channel":"mail","digest":{"key":"eb98ff74439d668a7dd0f2fa15bf73e5","seconds":3600.0}}}', NULL, NULL);


INSERT INTO public.notify_digests VALUES ('bd416a045ceb84dae9f2029c0ba92e9f', 'members:1', '0647a2d1cfee9e04d972c93af3.mail', 2, 936, 1767618090.5881772);
INSERT INTO public.notify_digests VALUES ('eb98ff74439d668a7dd0f2fa15bf73e5', 'members:2', '0647a2d1cfee9e62c30d551cda.mail', 1, 470, 1767618090.589239);


INSERT INTO public.notify_failed_jobs VALUES ('0647a2cc6a14cc6883acb1b65cf88656', 'events', 'jobs', 'default', 0, 'tests.store.released.application:WatchedWork', NULL, '{"v":1,"kind":"job","name":"tests.store.released.application:WatchedWork","created_at":1767614400.0422194,"policy":{"tags":["refused"]},"body":{"job":{"$":"object","class":"tests.store.released.application:WatchedWork","v":{"value":"refused"}}}}', '{"attempts":1,"exceptions":1,"errors":[{"at":1767614490.0611775,"message":"No."}],"first_due":1767614400.0423543}', 'No.', '6d8d8cade66e734180b7981902311fc1', 'Traceback (most recent call last):
  File "notify/jobs/runner.py", line 154, in perform
    await attempt.stoppable(self.kind_of(attempt).perform(attempt))
  File "notify/jobs/attempt.py", line 96, in stoppable
    return await awaitable
           ^^^^^^^^^^^^^^^
  File "notify/jobs/handlers.py", line 27, in perform
    waiting = await attempt.in_thread(_run_sync_part, attempt)
              ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 119, in in_thread
    return await self._away("thread", step)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 187, in _away
    return await step
           ^^^^^^^^^^
  File "notify/threads.py", line 46, in call
    result = function(*args)
             ^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 127, in _step
    return context.run(self.current.app.framework.call, self.current.workspace, function, *args)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/framework.py", line 37, in call
    return function(*args)
           ^^^^^^^^^^^^^^^
  File "notify/jobs/handlers.py", line 108, in _run_sync_part
    _call_here(attempt, job.handle)
  File "notify/jobs/handlers.py", line 120, in _call_here
    result = function(*args)
             ^^^^^^^^^^^^^^^
  File "tests/store/released/application.py", line 188, in handle
    raise_error_of(self.value)
  File "tests/store/released/application.py", line 70, in raise_error_of
    raise errors[text]
notify.errors.Fail: No.
', '["refused"]', '2026-01-05 12:01:30.066052', NULL);
INSERT INTO public.notify_failed_jobs VALUES ('0647a2cc6a12500e0ee3599590.push', 'events', 'push', 'default', 0, 'tests.store.released.application:Watched', 'members:1', '{"v":1,"kind":"delivery","name":"tests.store.released.application:Watched","created_at":1767614400.0415518,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Watched","v":{"text":"refused","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"push"}}', '{"attempts":1,"exceptions":1,"errors":[{"at":1767614490.080456,"message":"No."}],"first_due":1767614400.0418258}', 'No.', '8e6b8bb9c94d9d00e974fee26e5e155f', 'Traceback (most recent call last):
  File "notify/jobs/runner.py", line 154, in perform
    await attempt.stoppable(self.kind_of(attempt).perform(attempt))
  File "notify/jobs/attempt.py", line 96, in stoppable
    return await awaitable
           ^^^^^^^^^^^^^^^
  File "notify/notifications/delivering.py", line 86, in perform
    await through(work.stack, attempt, deliver)
  File "notify/jobs/stack.py", line 39, in through
    return await inner()
           ^^^^^^^^^^^^^
  File "notify/notifications/delivering.py", line 82, in deliver
    await self._send(attempt, parcel)
  File "notify/notifications/delivering.py", line 189, in _send
    parcel.accept(await attempt.call(channel.send, parcel.route, parcel.message, delivery))
                  ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 171, in call
    return await self.clean_up(function, *args)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 175, in clean_up
    result = function(*args) if inspect.iscoroutinefunction(function) else await self.in_thread(function, *args)
                                                                           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 119, in in_thread
    return await self._away("thread", step)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 187, in _away
    return await step
           ^^^^^^^^^^
  File "notify/threads.py", line 46, in call
    result = function(*args)
             ^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 127, in _step
    return context.run(self.current.app.framework.call, self.current.workspace, function, *args)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/framework.py", line 37, in call
    return function(*args)
           ^^^^^^^^^^^^^^^
  File "tests/store/released/application.py", line 389, in send
    raise_error_of(message)
  File "tests/store/released/application.py", line 70, in raise_error_of
    raise errors[text]
  File "notify/jobs/runner.py", line 154, in perform
    await attempt.stoppable(self.kind_of(attempt).perform(attempt))
  File "notify/jobs/attempt.py", line 96, in stoppable
    return await awaitable
           ^^^^^^^^^^^^^^^
  File "notify/jobs/handlers.py", line 27, in perform
    waiting = await attempt.in_thread(_run_sync_part, attempt)
              ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 119, in in_thread
    return await self._away("thread", step)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 187, in _away
    return await step
           ^^^^^^^^^^
  File "notify/threads.py", line 46, in call
    result = function(*args)
             ^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 127, in _step
    return context.run(self.current.app.framework.call, self.current.workspace, function, *args)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/framework.py", line 37, in call
    return function(*args)
           ^^^^^^^^^^^^^^^
  File "notify/jobs/handlers.py", line 108, in _run_sync_part
    _call_here(attempt, job.handle)
  File "notify/jobs/handlers.py", line 120, in _call_here
    result = function(*args)
             ^^^^^^^^^^^^^^^
  File "tests/store/released/application.py", line 188, in handle
    raise_error_of(self.value)
  File "tests/store/released/application.py", line 70, in raise_error_of
    raise errors[text]
notify.errors.Fail: No.
', NULL, '2026-01-05 12:01:30.084359', NULL);
INSERT INTO public.notify_failed_jobs VALUES ('0647a2d1ce773a53218deea150.push', 'digests', 'push', 'default', 0, 'tests.store.released.application:Comment', 'members:2', '{"v":1,"kind":"delivery","name":"tests.store.released.application:Comment","created_at":1767614490.4933548,"policy":{},"body":{"notification":null,"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[2]}},"recipient":"members:2","details":{"channel":"push","sends_digest":"1938883372a69954dceda8b4b84d03a3"}}', '{"attempts":1,"exceptions":1,"errors":[{"at":1767618090.553413,"message":"No."}],"first_due":1767618090.4936254}', 'No.', 'ada14cb4e6076ee10797b29fba427980', 'Traceback (most recent call last):
  File "notify/jobs/runner.py", line 154, in perform
    await attempt.stoppable(self.kind_of(attempt).perform(attempt))
  File "notify/jobs/attempt.py", line 96, in stoppable
    return await awaitable
           ^^^^^^^^^^^^^^^
  File "notify/notifications/delivering.py", line 86, in perform
    await through(work.stack, attempt, deliver)
  File "notify/jobs/stack.py", line 39, in through
    return await inner()
           ^^^^^^^^^^^^^
  File "notify/notifications/delivering.py", line 82, in deliver
    await self._send(attempt, parcel)
  File "notify/notifications/delivering.py", line 189, in _send
    parcel.accept(await attempt.call(channel.send, parcel.route, parcel.message, delivery))
                  ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 171, in call
    return await self.clean_up(function, *args)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 175, in clean_up
    result = function(*args) if inspect.iscoroutinefunction(function) else await self.in_thread(function, *args)
                                                                           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 119, in in_thread
    return await self._away("thread", step)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 187, in _away
    return await step
           ^^^^^^^^^^
  File "notify/threads.py", line 46, in call
    result = function(*args)
             ^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 127, in _step
    return context.run(self.current.app.framework.call, self.current.workspace, function, *args)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/framework.py", line 37, in call
    return function(*args)
           ^^^^^^^^^^^^^^^
  File "tests/store/released/application.py", line 389, in send
    raise_error_of(message)
  File "tests/store/released/application.py", line 70, in raise_error_of
    raise errors[text]
notify.errors.Fail: No.
', NULL, '2026-01-05 13:01:30.555885', NULL);
INSERT INTO public.notify_failed_jobs VALUES ('0647a2d1d2b58a085a692f36f0778d8a-b3f12bcd8ef089c4', 'broken', 'jobs', 'default', 0, 'tests.store.released.application:Work', NULL, '{"v":1,"kind":"job","name":"tests.store.released.application:Work","created_at":1767614490.7852528,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Work","v":{"value":"broken"}}},"groups":["0647a2d1d2b58a085a692f36f0778d8a"]}', '{"attempts":1,"exceptions":1,"errors":[{"at":1767614490.820996,"message":"No."}],"first_due":1767614490.8104925}', 'No.', '2d6cb90ca87872c71d0657e3e41bc2bd', 'Traceback (most recent call last):
  File "notify/jobs/runner.py", line 154, in perform
    await attempt.stoppable(self.kind_of(attempt).perform(attempt))
  File "notify/jobs/attempt.py", line 96, in stoppable
    return await awaitable
           ^^^^^^^^^^^^^^^
  File "notify/jobs/handlers.py", line 27, in perform
    waiting = await attempt.in_thread(_run_sync_part, attempt)
              ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 119, in in_thread
    return await self._away("thread", step)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 187, in _away
    return await step
           ^^^^^^^^^^
  File "notify/threads.py", line 46, in call
    result = function(*args)
             ^^^^^^^^^^^^^^^
  File "notify/jobs/attempt.py", line 127, in _step
    return context.run(self.current.app.framework.call, self.current.workspace, function, *args)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/framework.py", line 37, in call
    return function(*args)
           ^^^^^^^^^^^^^^^
  File "notify/jobs/handlers.py", line 108, in _run_sync_part
    _call_here(attempt, job.handle)
  File "notify/jobs/handlers.py", line 120, in _call_here
    result = function(*args)
             ^^^^^^^^^^^^^^^
  File "tests/store/released/application.py", line 188, in handle
    raise_error_of(self.value)
  File "tests/store/released/application.py", line 70, in raise_error_of
    raise errors[text]
notify.errors.Fail: No.
', NULL, '2026-01-05 12:01:30.823512', NULL);


INSERT INTO public.notify_feeds VALUES ('members:3', 0);


INSERT INTO public.notify_forgotten VALUES ('26b0512528a10b8602357b9b147aa8f6', 1767614491.2833393, 1767614491.2833393, 'members:11');
INSERT INTO public.notify_forgotten VALUES ('6b9865957499975e469f86a019e61959', 1767614491.2929425, 0, 'members:12');
INSERT INTO public.notify_forgotten VALUES ('b704164a89b2a8f61a14fe3440ef2650', 1767614491.3026967, 0, 'members:13');


INSERT INTO public.notify_groups VALUES ('0647a2d1d2a156c173c8cb5cd8d06e9d', '{"path":["0647a2d1d2a15611f57fdf2cdaf44986","0647a2d1d2a156c173c8cb5cd8d06e9d"],"total":2,"pending":2,"open_steps":2}', '{}', 0, NULL, NULL);
INSERT INTO public.notify_groups VALUES ('0647a2d1d29512e0bcf72659b44c3ec6', '{"path":["0647a2d1d29512e0bcf72659b44c3ec6"],"total":4,"pending":3,"open_steps":3}', '{}', 0, NULL, NULL);
INSERT INTO public.notify_groups VALUES ('0647a2d1d2a15611f57fdf2cdaf44986', '{"path":["0647a2d1d2a15611f57fdf2cdaf44986"],"total":3,"pending":2,"open_steps":1,"name":"Import","options":{"queue":"batch"}}', '{"then":{"type":"job","id":"0647a2d1d2a15624c9c15e80ae7825c2","line":["batch","jobs",0,"default"],"envelope":"{\"v\":1,\"kind\":\"job\",\"name\":\"tests.store.released.application:Work\",\"created_at\":1767614490.78011,\"policy\":{},\"body\":{\"job\":{\"$\":\"object\",\"class\":\"tests.store.released.application:Work\",\"v\":{\"value\":\"then\"}}},\"batch\":\"0647a2d1d2a15611f57fdf2cdaf44986\"}","connection":"database"},"catch":{"type":"job","id":"0647a2d1d2a156038fb09e8c9ce68877","line":["batch","jobs",0,"default"],"envelope":"{\"v\":1,\"kind\":\"job\",\"name\":\"tests.store.released.application:Work\",\"created_at\":1767614490.7801273,\"policy\":{},\"body\":{\"job\":{\"$\":\"object\",\"class\":\"tests.store.released.application:Work\",\"v\":{\"value\":\"catch\"}}},\"batch\":\"0647a2d1d2a15611f57fdf2cdaf44986\"}","connection":"database"},"finally":{"type":"job","id":"0647a2d1d2a15691ac0d3237bb1dc5ed","line":["batch","jobs",0,"default"],"envelope":"{\"v\":1,\"kind\":\"job\",\"name\":\"tests.store.released.application:Work\",\"created_at\":1767614490.7801433,\"policy\":{},\"body\":{\"job\":{\"$\":\"object\",\"class\":\"tests.store.released.application:Work\",\"v\":{\"value\":\"finally\"}}},\"batch\":\"0647a2d1d2a15611f57fdf2cdaf44986\"}","connection":"database"}}', 1, NULL, NULL);
INSERT INTO public.notify_groups VALUES ('0647a2d1d531f57f8543a27036484f17', '{"path":["0647a2d1d531f57f8543a27036484f17"],"total":1,"pending":1,"open_steps":1}', '{}', 0, NULL, NULL);
INSERT INTO public.notify_groups VALUES ('0647a2d1d56904bf8418a6c09a', '{"path":["0647a2d1d56904bf8418a6c09a"],"total":2,"pending":2,"open_steps":2,"allow_failures":true,"name":"Say","sends":["0647a2d1d56904bf8418a6c09a"]}', NULL, 1, 1767614490.9655597, NULL);


INSERT INTO public.notify_inbox VALUES ('members:2', '0647a2d1cd233334a09665178d', 'Reminder', '{"text":"unread"}', '2026-01-05 12:01:30.420452', NULL, 1);
INSERT INTO public.notify_inbox VALUES ('members:2', '0647a2d1cd0de8692647c5bc29', 'Reminder', '{"text":"read"}', '2026-01-05 12:01:30.414968', '2026-01-05 12:01:30.482634', 0);


INSERT INTO public.notify_jobs VALUES ('0647a2cc69a16262fe81f206a6112645', 'scheduled:jobs:0', 1767614400.0181592, 0, NULL, 0, 0, '{"v":1,"kind":"scheduled","name":"notify.scheduler.queued:ScheduledSend","created_at":1767614400.0127358,"policy":{"timeout":3600.0},"body":{"job":{"$":"object","class":"notify.scheduler.queued:ScheduledSend","v":{"task":"daily","occasion":"1767614400"}}},"details":{"task":"daily","tick":"72040c702e1b42d492ecb6634104c9fa:001767614400","due_at":1767614400}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2cc69c988c775e6a718eefb5fb8', 'scheduled:jobs:0', 1767614400.0257456, 0, NULL, 0, 0, '{"v":1,"kind":"scheduled","name":"tests.store.released.application:Work","created_at":1767614400.023003,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Work","v":{"value":"cleanup"}}},"details":{"task":"cleanup","tick":"74d281a5bf0f9d21fc692de3184c317c:001767614400","due_at":1767614400},"unique":"task:74d281a5bf0f9d21fc692de3184c317c"}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2cc69f71fde28553434ed.mail', 'default:mail:0', 1767614400.0350108, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"notify.scheduler.hooks:TaskFailedMail","created_at":1767614400.0345907,"policy":{},"body":{"notification":{"$":"object","class":"notify.scheduler.hooks:TaskFailedMail","v":{"task":"backup","host":"host","due_at":"2026-01-05 12:00:00 UTC","reason":"OSError: The disk is full.","output":"Traceback (most recent call last):\n  File \"notify/scheduler/running.py\", line 193, in _attempt\n    work()\n  File \"notify/scheduler/running.py\", line 184, in <lambda>\n    return self._attempt(lambda: hooks.call(action.function, *action.args, **action.kwargs))\n                                 ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/scheduler/hooks.py\", line 42, in call\n    result = function(*args, **kwargs)\n             ^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"tests/store/released/application.py\", line 373, in back_up\n    raise OSError(\"The disk is full.\")\nOSError: The disk is full.\n"}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":["ops@example.com"]}}}},"recipient":"recipient:af8ce11102b45944782eec1af593773c","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c794baeda2f53ac63af9a053', 'listeners:jobs:0', 1767614490.0579953, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.0559247,"policy":{"tags":["job-listener"]},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.jobs.events:JobStarted","v":{"id":"0647a2cc6a14cc6883acb1b65cf88656","name":"WatchedWork","queue":"events","lane":"jobs","attempt":1,"tags":["refused"]}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c78fbc9c33f40ecf70eef1de', 'listeners:jobs:0', 1767614490.0606933, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.056494,"policy":{"tags":["job-listener"]},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.jobs.events:JobStarted","v":{"id":"0647a2cc6a0f9e898b98bba18681b414","name":"WatchedWork","queue":"events","lane":"jobs","attempt":1,"tags":["accepted"]}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c7cd2a7c675cef170317ee5d', 'listeners:jobs:0', 1767614490.070984, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.0705009,"policy":{"tags":["job-listener"]},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.jobs.events:JobFailed","v":{"id":"0647a2cc6a14cc6883acb1b65cf88656","name":"WatchedWork","queue":"events","lane":"jobs","attempt":1,"tags":["refused"],"error":"No."}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d4434ae89efd3cff4b324ba7', 'calls:jobs:0', 1767614490.8871756, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:copy","created_at":1767614490.8870199,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:copy","v":{"args":{"$":"tuple","v":["e","f"]},"kwargs":{}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d4496c8ac9e9dc7896b6541f', 'calls:jobs:0', 1767614490.8887248, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:PlainWork","created_at":1767614490.888588,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:PlainWork","v":{"name":"plain","area":16}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7c5e84e2bb83da604-00000002.mail', 'preferences:mail:1', 1767614491.117759, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1170316,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[7]}},"recipient":"members:7","details":{"channel":"mail","category":"news","chooser":"members:7"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7c5e84e2bb83da604-00000003.mail', 'preferences:mail:1', 1767614491.117759, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1170316,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[8]}},"recipient":"members:8","details":{"channel":"mail","category":"news","chooser":"members:8"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c7db6aba406b99a8c14e3be9', 'listeners:jobs:0', 1767614490.075033, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.0740395,"policy":{"tags":["job-listener"]},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.jobs.events:JobFinished","v":{"id":"0647a2cc6a0f9e898b98bba18681b414","name":"WatchedWork","queue":"events","lane":"jobs","attempt":1,"tags":["accepted"],"seconds":0.01351793000003454}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c7ea4228a40f94f7aaaa2a5f', 'listeners:jobs:0', 1767614490.0790606, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.0780554,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.notifications.events:NotificationSending","v":{"notification":{"$":"object","class":"tests.store.released.application:Watched","v":{"text":"refused","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]},"channel":"push","id":"0647a2cc6a12500e0ee3599590.push","name":"Watched","recipient_key":"members:1"}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c8206d8c1bc7867fc034cc0a', 'listeners:jobs:0', 1767614490.0921881, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.0918074,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.notifications.events:NotificationSent","v":{"notification":{"$":"object","class":"tests.store.released.application:Watched","v":{"text":"accepted","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]},"channel":"push","id":"0647a2cc6a0b9142a6ec63c971.push","name":"Watched","recipient_key":"members:1","receipt":{"$":"object","class":"notify.channels.base:Receipt","v":{"note":null,"parts":{"$":"tuple","v":[]},"provider_id":"id of accepted"}}}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c834c8fc15f3552c5f0b2817', 'listeners:jobs:0', 1767614490.09718, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.096927,"policy":{"tags":["job-listener"]},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.jobs.events:JobFailed","v":{"id":"0647a2cc6a12500e0ee3599590.push","name":"Watched","queue":"events","lane":"push","attempt":1,"tags":[],"error":"No."}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c95948cae912f2926b5d20fe', 'listeners:jobs:0', 1767614490.1720765, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.1718223,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.notifications.events:NotificationSending","v":{"notification":{"$":"object","class":"notify.monitoring.alerts:QueueAlert","v":{"kind":"depth","subject":"scheduled","message":"scheduled has 2 jobs waiting; the limit is 1.","app_name":"notify"}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"ops@example.com"}}},"channel":"mail","id":"0647a2d1c954031d1dde79d89f.mail","name":"QueueAlert","recipient_key":"recipient:b80e2ae633cb2d30d8b66cf2989aebda"}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1cccbf042125676b7c3.broadcast', 'snapshots:broadcast:0', 1767614490.3980787, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.3976805,"policy":{},"body":{"snapshot":{"route":null,"message":{"text":"Paid 12 €"}}},"recipient":"members:3","details":{"channel":"broadcast","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ccdb14899193bdd7fa.push', 'snapshots:push:0', 1767614490.4019115, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.4015565,"policy":{},"body":{"snapshot":{"route":"cleo","message":"Paid 12 €"}},"recipient":"members:3","details":{"channel":"push","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1cce829ea69cef2f6d4.slack', 'snapshots:slack:0', 1767614490.4056017, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.404905,"policy":{},"body":{"snapshot":{"route":"http://<slack>/services/T0000/B0000/hookSecret0123456789","message":{"$":"object","class":"notify.channels.slack.posts:ComposedSlack","v":{"blocks":[{"type":"header","text":{"type":"plain_text","text":"Paid","emoji":false}},{"type":"section","text":{"type":"plain_text","text":"Paid 12 €","emoji":false}}],"posts":[{"text":"Paid 12 €","blocks":[{"type":"header","text":{"type":"plain_text","text":"Paid","emoji":false}},{"type":"section","text":{"type":"plain_text","text":"Paid 12 €","emoji":false}}],"mrkdwn":false,"parse":"none","link_names":false,"unfurl_links":false,"unfurl_media":false,"thread_ts":"1700000000.000001"}],"text":"Paid 12 €"}}}},"recipient":"members:3","details":{"channel":"slack","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ccf5f85d53d9cd43db.apprise', 'snapshots:apprise:0', 1767614490.4088352, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.4084394,"policy":{},"body":{"snapshot":{"route":"json://<endpoint>/apprise","message":{"$":"object","class":"notify.channels.apprise:AppriseMessage","v":{"body":"Paid 12 €","kind":"success","title":"Paid"}}}},"recipient":"members:3","details":{"channel":"apprise","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1cd0de8692647c5bc29.mail', 'deliveries:mail:0', 1767618090.4149685, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Reminder","created_at":1767614490.4145684,"policy":{"tags":["reminder"]},"body":{"notification":{"$":"object","class":"tests.store.released.application:Reminder","v":{"text":"read","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[2]}},"recipient":"members:2","details":{"channel":"mail","unless_read":true}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c7e28e0bb45d85f594fcea2b', 'listeners:jobs:0', 1767614490.0761776, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.0758774,"policy":{"tags":["job-listener"]},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.jobs.events:JobStarted","v":{"id":"0647a2cc6a12500e0ee3599590.push","name":"Watched","queue":"events","lane":"push","attempt":1,"tags":[]}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c7ee116124b953cdca03b08c', 'listeners:jobs:0', 1767614490.079201, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.0788314,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.notifications.events:NotificationSending","v":{"notification":{"$":"object","class":"tests.store.released.application:Watched","v":{"text":"accepted","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]},"channel":"push","id":"0647a2cc6a0b9142a6ec63c971.push","name":"Watched","recipient_key":"members:1"}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c82a76f7451a73797bbeab22', 'listeners:jobs:0', 1767614490.0949242, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.0943022,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.notifications.events:NotificationFailed","v":{"notification":{"$":"object","class":"tests.store.released.application:Watched","v":{"text":"refused","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]},"channel":"push","id":"0647a2cc6a12500e0ee3599590.push","name":"Watched","recipient_key":"members:1","error":"No."}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c8df050d1e734b352aaf118a', 'listeners:jobs:0', 1767614490.1408007, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.140507,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.monitoring.events:LongWait","v":{"queue":"scheduled","seconds":90.11243605613708}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c9377be56ccccf5bda7e8b38', 'listeners:jobs:0', 1767614490.1635141, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.1631937,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.notifications.events:NotificationSent","v":{"notification":{"$":"object","class":"notify.monitoring.alerts:QueueAlert","v":{"kind":"wait","subject":"scheduled","message":"A job has waited 1m 30s in scheduled; the limit is 1m.","app_name":"notify"}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"ops@example.com"}}},"channel":"mail","id":"0647a2d1c8ee70b17daa1fadb6.mail","name":"QueueAlert","recipient_key":"recipient:b80e2ae633cb2d30d8b66cf2989aebda","receipt":{"$":"object","class":"notify.channels.base:Receipt","v":{"note":null,"parts":{"$":"tuple","v":[]},"provider_id":"<0647a2d1c8ee70b17daa1fadb6.mail@example.com>"}}}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ccb9560b5e64069748.mail', 'snapshots:mail:0', 1767614490.395096, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.3929179,"policy":{},"body":{"snapshot":{"route":"cleo@example.com","message":{"$":"object","class":"notify.channels.mail.outgoing:OutgoingMail","v":{"attachments":[{"$":"object","class":"notify.channels.mail.rendered:Attachment","v":{"content_id":null,"content_type":"application/octet-stream","data":{"$":"bytes","v":"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8gISIjJCUmJygpKissLS4vMDEyMzQ1Njc4OTo7PD0+P0BBQkNERUZHSElKS0xNTk9QUVJTVFVWV1hZWltcXV5fYGFiY2RlZmdoaWprbG1ub3BxcnN0dXZ3eHl6e3x9fn+AgYKDhIWGh4iJiouMjY6PkJGSk5SVlpeYmZqbnJ2en6ChoqOkpaanqKmqq6ytrq+wsbKztLW2t7i5uru8vb6/wMHCw8TFxsfIycrLzM3Oz9DR0tPU1dbX2Nna29zd3t/g4eLj5OXm5+jp6uvs7e7v8PHy8/T19vf4+fr7/P3+/w=="},"filename":"receipt.bin"}}],"bcc":[{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"blind@example.com","name":null}}],"cc":[{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"copy@example.com","name":"Zoë"}}],"headers":[{"$":"tuple","v":["X-Order","7"]}],"html":"<!DOCTYPE html><html lang=\"en\" dir=\"ltr\"><head>\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<meta name=\"color-scheme\" content=\"light dark\">\n<meta name=\"supported-color-schemes\" content=\"light dark\">\n<meta name=\"format-detection\" content=\"telephone=no, date=no, address=no\">\n<meta name=\"x-apple-disable-message-reformatting\">\n<title>Paid 12 €</title>\n<style>@media (max-width: 520px) {\n  .gutter { padding: 20px 10px !important; }\n  .card { padding: 26px 20px 12px !important; }\n  .header, .footer { padding-left: 21px !important; padding-right: 21px !important; }\n  .content h1 { font-size: 22px !important; }\n  .action { width: 100% !important; }\n}\n@media (prefers-color-scheme: dark) {\n  .page { background-color: #101218 !important; }\n  .card { background-color: #1b1e27 !important; color: #d3d7e0 !important; border-left-color: #2f3442 !important; border-right-color: #2f3442 !important; border-bottom-color: #2f3442 !important; }\n  .header, .header a, .content h1, .content h2, .content h3 { color: #f5f6f9 !important; }\n  .content a { color: #a3aeff !important; }\n  .content .button a { color: #ffffff !important; }\n  .footer, .footer a, .content .fallback, .content .fallback a, .content th, .content blockquote { color: #9ba2b2 !important; }\n  .content th, .content td, .content hr, .content blockquote { border-color: #363c4c !important; }\n  .panel-body, .content pre { background-color: #262a36 !important; }\n  .content p code, .content li code { background-color: #323746 !important; }\n}</style>\n<!--[if mso]><style>body, td, th, p, h1, h2, h3, li, a { font-family: \"Segoe UI\", Arial, sans-serif !important; }</style><![endif]-->\n</head>\n<body class=\"page\" style=\"margin: 0;padding: 0;-webkit-text-size-adjust: 100%;background-color: #f3f4f7;\">\n<table class=\"page frame ltr primary\" border=\"0\" role=\"presentation\" lang=\"en\" dir=\"ltr\" width=\"100%\" cellpadding=\"0\" cellspacing=\"0\" style=\"background-color: #f3f4f7;\">\n<tbody><tr><td class=\"gutter\" align=\"center\" style=\"padding: 36px 16px;\">\n<!--[if mso]><table role=\"presentation\" width=\"600\" cellpadding=\"0\" cellspacing=\"0\" border=\"0\"><tr><td><![endif]-->\n<table class=\"column\" border=\"0\" role=\"presentation\" width=\"100%\" cellpadding=\"0\" cellspacing=\"0\" style=\"max-width: 600px;table-layout: fixed;\">\n<tbody><tr><td class=\"card\" style=\"font-family: -apple-system, BlinkMacSystemFont, ''Segoe UI'', Roboto, Helvetica, Arial, sans-serif;text-align: left;padding: 36px 40px 22px;background-color: #ffffff;border: 1px solid #e2e5ec;border-top: 4px solid #3d4fd6;border-radius: 10px;font-size: 16px;line-height: 1.55;color: #343a48;overflow-wrap: break-word;\"><div class=\"content\" style=\"overflow-x: auto;\">\n<p style=\"margin: 0 0 16px;\">Paid 12 €</p>\n</div></td></tr>\n</tbody></table>\n<!--[if mso]></td></tr></table><![endif]-->\n</td></tr>\n</tbody></table>\n\n\n</body></html>","mailer":null,"reply_to":[{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"help@example.com","name":null}}],"sender":{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"billing@example.com","name":"Billing"}},"subject":"Paid 12 €","text":"Paid 12 €\n","to":[{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"cleo@example.com","name":null}}]}}}},"recipient":"members:3","details":{"channel":"mail","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1cccfc0c996dedbf83a.slack', 'snapshots:slack:0', 1767614490.3992517, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.3986554,"policy":{},"body":{"snapshot":{"route":"#cleo","message":{"$":"object","class":"notify.channels.slack.posts:ComposedSlack","v":{"blocks":[{"type":"header","text":{"type":"plain_text","text":"Paid","emoji":false}},{"type":"section","text":{"type":"plain_text","text":"Paid 12 €","emoji":false}}],"posts":[{"text":"Paid 12 €","blocks":[{"type":"header","text":{"type":"plain_text","text":"Paid","emoji":false}},{"type":"section","text":{"type":"plain_text","text":"Paid 12 €","emoji":false}}],"mrkdwn":false,"parse":"none","link_names":false,"unfurl_links":false,"unfurl_media":false,"thread_ts":"1700000000.000001"}],"text":"Paid 12 €"}}}},"recipient":"members:3","details":{"channel":"slack","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ccdeca6df83c94fa63.slack', 'snapshots:slack:0', 1767614490.403077, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.4025064,"policy":{},"body":{"snapshot":{"route":"U0123ABC","message":{"$":"object","class":"notify.channels.slack.posts:ComposedSlack","v":{"blocks":[{"type":"header","text":{"type":"plain_text","text":"Paid","emoji":false}},{"type":"section","text":{"type":"plain_text","text":"Paid 12 €","emoji":false}}],"posts":[{"text":"Paid 12 €","blocks":[{"type":"header","text":{"type":"plain_text","text":"Paid","emoji":false}},{"type":"section","text":{"type":"plain_text","text":"Paid 12 €","emoji":false}}],"mrkdwn":false,"parse":"none","link_names":false,"unfurl_links":false,"unfurl_media":false,"thread_ts":"1700000000.000001"}],"text":"Paid 12 €"}}}},"recipient":"members:3","details":{"channel":"slack","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1cced84ad2ce847358f.webhook', 'snapshots:webhook:0', 1767614490.4067352, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.4062765,"policy":{},"body":{"snapshot":{"route":"http://<endpoint>/plain","message":"{\"type\":\"Paid\",\"timestamp\":\"2026-01-05T12:01:30.406276Z\",\"data\":{\"text\":\"Paid 12 €\"}}"}},"recipient":"members:3","details":{"channel":"webhook","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1cd0184daa877d0704e.mail', 'snapshots:mail:0', 1767614490.4117613, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4113955,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"not a snapshot","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[3]}},"recipient":"members:3","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1cd233334a09665178d.mail', 'deliveries:mail:0', 1767618090.420452, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Reminder","created_at":1767614490.4200187,"policy":{"tags":["reminder"]},"body":{"notification":{"$":"object","class":"tests.store.released.application:Reminder","v":{"text":"unread","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[2]}},"recipient":"members:2","details":{"channel":"mail","unless_read":true}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce2641b64cb59a85e5.slack', 'deliveries:slack:0', 1767614490.4865546, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4863367,"policy":{},"body":{"route":{"$":"tuple","v":["http://<slack>/services/T0000/B0000/hookSecret0123456789"]},"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"routed","channel":"slack","via_options":{"route":"http://<slack>/services/T0000/B0000/hookSecret0123456789"}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"slack"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c7e24e8c1903649618822126', 'listeners:jobs:0', 1767614490.0769775, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.0763338,"policy":{"tags":["job-listener"]},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.jobs.events:JobStarted","v":{"id":"0647a2cc6a0b9142a6ec63c971.push","name":"Watched","queue":"events","lane":"push","attempt":1,"tags":[]}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c82ed5826905189e9f3931bb', 'listeners:jobs:0', 1767614490.0956674, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.0954127,"policy":{"tags":["job-listener"]},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.jobs.events:JobFinished","v":{"id":"0647a2cc6a0b9142a6ec63c971.push","name":"Watched","queue":"events","lane":"push","attempt":1,"tags":[],"seconds":0.00696744000003946}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c8e2ce99fc361639159f9cf7', 'listeners:jobs:0', 1767614490.1416476, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.1414402,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.monitoring.events:QueueBusy","v":{"queue":"scheduled","waiting":2}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c91bd03382cc7f55af405b61', 'listeners:jobs:0', 1767614490.1564386, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.1560965,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.notifications.events:NotificationSending","v":{"notification":{"$":"object","class":"notify.monitoring.alerts:QueueAlert","v":{"kind":"wait","subject":"scheduled","message":"A job has waited 1m 30s in scheduled; the limit is 1m.","app_name":"notify"}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"ops@example.com"}}},"channel":"mail","id":"0647a2d1c8ee70b17daa1fadb6.mail","name":"QueueAlert","recipient_key":"recipient:b80e2ae633cb2d30d8b66cf2989aebda"}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c966b3dabefb29741e44266e', 'listeners:jobs:0', 1767614490.1755667, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.1752875,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.notifications.events:NotificationSent","v":{"notification":{"$":"object","class":"notify.monitoring.alerts:QueueAlert","v":{"kind":"depth","subject":"scheduled","message":"scheduled has 2 jobs waiting; the limit is 1.","app_name":"notify"}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"ops@example.com"}}},"channel":"mail","id":"0647a2d1c954031d1dde79d89f.mail","name":"QueueAlert","recipient_key":"recipient:b80e2ae633cb2d30d8b66cf2989aebda","receipt":{"$":"object","class":"notify.channels.base:Receipt","v":{"note":null,"parts":{"$":"tuple","v":[]},"provider_id":"<0647a2d1c954031d1dde79d89f.mail@example.com>"}}}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c97c0b61fe0c307bd07786c3', 'listeners:jobs:0', 1767614490.1809077, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.1807203,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.events.models:ModelCreated","v":{"model":{"$":"model","class":"tests.store.released.application:Order","v":[2]}}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c98cd1a1d30f207b06804ec9', 'listeners:jobs:0', 1767614490.1850963, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.1850069,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.events.models:ModelUpdated","v":{"model":{"$":"model","class":"tests.store.released.application:Order","v":[2]},"changes":{"item":{"$":"namedtuple","class":"notify.events.models:Change","v":["pen","pencil"]}}}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1c99732ba0289acf63bece01d', 'listeners:jobs:0', 1767614490.1877134, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:remember_event","created_at":1767614490.1876376,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:remember_event","v":{"event":{"$":"object","class":"notify.events.models:ModelDeleted","v":{"model":null,"values":{"id":1,"item":"ink"}}}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ccc6e546e47cc88300.database', 'snapshots:database:0', 1767614490.3969193, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.3963892,"policy":{},"body":{"snapshot":{"route":null,"message":{"text":"Paid 12 €"}}},"recipient":"members:3","details":{"channel":"database","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ccd5f5bab2d743fd7a.sms', 'snapshots:sms:0', 1767614490.400871, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.4002447,"policy":{},"body":{"snapshot":{"route":"+14155550102","message":{"$":"object","class":"notify.channels.sms.channel:ComposedSms","v":{"client_ref":"order-7","encoding":"gsm-7","parts":1,"sender":"14155550198","text":"Paid 12 €","to":"+14155550102"}}}},"recipient":"members:3","details":{"channel":"sms","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1cce34b743f5fd39fdc.slack', 'snapshots:slack:0', 1767614490.4042168, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.403659,"policy":{},"body":{"snapshot":{"route":{"$":"object","class":"notify.channels.slack.routes:SlackRoute","v":{"channel":"C0123ABC","token":"xoxb-0000-anotherWorkspace"}},"message":{"$":"object","class":"notify.channels.slack.posts:ComposedSlack","v":{"blocks":[{"type":"header","text":{"type":"plain_text","text":"Paid","emoji":false}},{"type":"section","text":{"type":"plain_text","text":"Paid 12 €","emoji":false}}],"posts":[{"text":"Paid 12 €","blocks":[{"type":"header","text":{"type":"plain_text","text":"Paid","emoji":false}},{"type":"section","text":{"type":"plain_text","text":"Paid 12 €","emoji":false}}],"mrkdwn":false,"parse":"none","link_names":false,"unfurl_links":false,"unfurl_media":false,"thread_ts":"1700000000.000001"}],"text":"Paid 12 €"}}}},"recipient":"members:3","details":{"channel":"slack","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ccf1ee3a448cd6e7ef.webhook', 'snapshots:webhook:0', 1767614490.407832, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Paid","created_at":1767614490.4074066,"policy":{},"body":{"snapshot":{"route":{"$":"object","class":"notify.channels.webhook.channel:WebhookRoute","v":{"secret":"whsec_BBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBB","url":"http://<endpoint>/own-secret"}},"message":"{\"type\":\"Paid\",\"timestamp\":\"2026-01-05T12:01:30.407407Z\",\"data\":{\"text\":\"Paid 12 €\"}}"}},"recipient":"members:3","details":{"channel":"webhook","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1cd08e6a5289be36367.slack', 'deliveries:slack:0', 1767614499.2432845, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4132864,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\nbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb","channel":"slack","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"slack"}}', '{"attempts":1,"errors":[{"at":1767614490.455822,"message":"Slack cannot take the message now (HTTP 503). 1 of 2 posts are out."}],"progress":{"first_ts":"1700000000.000001","route":"app:ada","posted":1,"done":"8195b7a39e5891056bcb","left":"f41dc69112c620df32a0"},"first_due":1767614490.4137242}');
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce202d61671fbac605.slack', 'deliveries:slack:0', 1767614490.4851632, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4847808,"policy":{},"body":{"route":{"$":"tuple","v":["U0123ABC"]},"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"routed","channel":"slack","via_options":{"route":"U0123ABC"}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"slack"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce288ee105ee0cbb43.webhook', 'deliveries:webhook:0', 1767614490.4871309, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.486926,"policy":{},"body":{"route":{"$":"tuple","v":["http://<endpoint>/plain"]},"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"routed","channel":"webhook","via_options":{"route":"http://<endpoint>/plain"}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"webhook"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce3f446bd7496e5007.mail', 'deliveries:mail:0', 1767614490.492981, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4927397,"policy":{"expires_at":1767614550.4927397},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"too late","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1cfee9e04d972c93af3.mail', 'digests:mail:0', 1767618090.5881772, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Comment","created_at":1767614490.5876985,"policy":{},"body":{"notification":null,"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail","sends_digest":"bd416a045ceb84dae9f2029c0ba92e9f"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1cfee9e62c30d551cda.mail', 'digests:mail:0', 1767618090.589239, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Comment","created_at":1767614490.5888867,"policy":{},"body":{"notification":null,"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[2]}},"recipient":"members:2","details":{"channel":"mail","sends_digest":"eb98ff74439d668a7dd0f2fa15bf73e5"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d28d02ff739ab76433.slack', 'fallbacks:slack:0', 1767614490.775182, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.7747865,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"waiting","channel":"slack","via_options":{"fallback":"push"}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"slack","fallback":{"type":"job","id":"0647a2d1d28d02ff739ab76433.push.fallback","line":["fallbacks","push",0,"default"],"envelope":"{\"v\":1,\"kind\":\"delivery\",\"name\":\"tests.store.released.application:Say\",\"created_at\":1767614490.7747865,\"policy\":{},\"body\":{\"notification\":{\"$\":\"object\",\"class\":\"tests.store.released.application:Say\",\"v\":{\"text\":\"waiting\",\"channel\":\"slack\",\"via_options\":{\"fallback\":\"push\"}}},\"recipient\":{\"$\":\"model\",\"class\":\"tests.store.released.application:Member\",\"v\":[1]}},\"recipient\":\"members:1\",\"details\":{\"channel\":\"push\"}}","connection":"database"}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d2a15611f57fdf2cdaf44986-30c557ebd957ae86', 'batch:jobs:0', 1767614550.8043094, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:Work","created_at":1767614490.7800703,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Work","v":{"value":"part 2"}}},"groups":["0647a2d1d2a15611f57fdf2cdaf44986","0647a2d1d2a156c173c8cb5cd8d06e9d"],"batch":"0647a2d1d2a15611f57fdf2cdaf44986"}', '{"attempts":1,"errors":[{"at":1767614490.8043094,"message":"Busy."}],"first_due":1767614490.7809606}');
INSERT INTO public.notify_jobs VALUES ('0647a2d1d29512e0bcf72659b44c3ec6-eb0e823e7d9dfbb5', 'chain:jobs:0', 1767614550.8208797, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:Work","created_at":1767614490.7769506,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Work","v":{"value":"step 2"}}},"groups":["0647a2d1d29512e0bcf72659b44c3ec6"]}', '{"attempts":1,"errors":[{"at":1767614490.8208797,"message":"Busy."}],"first_due":1767614490.8104925}');
INSERT INTO public.notify_jobs VALUES ('0647a2d1d2b58ad4d99be3a15c2432ee', 'broken:jobs:0', 1767614550.833315, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:report_failure","created_at":1767614490.7853122,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:report_failure","v":{"args":{"$":"tuple","v":[]},"kwargs":{}}}}}', '{"attempts":1,"errors":[{"at":1767614490.833315,"message":"Busy."}],"first_due":1767614490.8261678,"cause":"No."}');
INSERT INTO public.notify_jobs VALUES ('0647a2d1d3bf6a383252a637b73c3eb2', 'calls:jobs:0', 1767614550.8628397, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:Poll","created_at":1767614490.8532896,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Poll","v":{}}}}', '{"attempts":1,"errors":[{"at":1767614490.8628397,"message":"Not ready."}],"progress":{"polls":1},"first_due":1767614490.8535223}');
INSERT INTO public.notify_jobs VALUES ('0647a2d1d44154d08c755f6f4ea39a53', 'calls:jobs:0', 1767614490.8866775, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:copy","created_at":1767614490.886524,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:copy","v":{"args":{"$":"tuple","v":["c","d","slow"]},"kwargs":{}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d447a63d89ff2534a2486124', 'calls:jobs:0', 1767614490.888284, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:collect","created_at":1767614490.8881426,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:collect","v":{"args":{"$":"tuple","v":[1,2,3]},"kwargs":{"first":4,"last":5}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce2391d3adcc7ad0af.slack', 'deliveries:slack:0', 1767614490.4859054, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4856489,"policy":{},"body":{"route":{"$":"tuple","v":[{"$":"object","class":"notify.channels.slack.routes:SlackRoute","v":{"channel":"C0123ABC","token":"xoxb-0000-anotherWorkspace"}}]},"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"routed","channel":"slack","via_options":{"route":{"$":"object","class":"notify.channels.slack.routes:SlackRoute","v":{"channel":"C0123ABC","token":"xoxb-0000-anotherWorkspace"}}}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"slack"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce2abbfc3844a0805b.webhook', 'deliveries:webhook:0', 1767614490.4876819, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4874828,"policy":{},"body":{"route":{"$":"tuple","v":[{"$":"object","class":"notify.channels.webhook.channel:WebhookRoute","v":{"secret":"whsec_BBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBB","url":"http://<endpoint>/own-secret"}}]},"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"routed","channel":"webhook","via_options":{"route":{"$":"object","class":"notify.channels.webhook.channel:WebhookRoute","v":{"secret":"whsec_BBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBB","url":"http://<endpoint>/own-secret"}}}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"webhook"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce364c1527b2a55845-00000000.mail', 'deliveries:mail:1', 1767614490.4909413, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4904442,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"to many","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce364c1527b2a55845-00000001.mail', 'deliveries:mail:1', 1767614490.4909413, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4904442,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"to many","channel":"mail","via_options":{}}},"recipient":{"$":"object","class":"tests.store.released.application:Guest","v":{"id":7,"email":"guest@example.com"}}},"recipient":"Guest:7","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce364c1527b2a55845-00000002.mail', 'deliveries:mail:1', 1767614490.4909413, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4904442,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"to many","channel":"mail","via_options":{}}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"eve@example.com"}}}},"recipient":"recipient:f1cc696dd346eaf73a47b47b19f5e3c4","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce364c1527b2a55845-00000003.mail', 'deliveries:mail:1', 1767614490.4909413, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4904442,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"to many","channel":"mail","via_options":{}}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"gone@example.com"}}}},"recipient":"recipient:82acfbf7fcda295fdc0b6254e44e7723","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d04df8bdf3f63256ca.mail', 'digests:mail:0', 1767614490.6280227, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Comment","created_at":1767614490.6275766,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Comment","v":{"text":"three","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail","digest":{"key":"bd416a045ceb84dae9f2029c0ba92e9f","seconds":3600.0}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7c5e84e2bb83da604-00000004.mail', 'preferences:mail:1', 1767614491.117759, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1170316,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[9]}},"recipient":"members:9","details":{"channel":"mail","category":"news","chooser":"members:9"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7c5e84e2bb83da604-00000005.mail', 'preferences:mail:1', 1767614491.117759, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1170316,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[10]}},"recipient":"members:10","details":{"channel":"mail","category":"news","chooser":"members:10"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7c5e84e2bb83da604-00000006.mail', 'preferences:mail:1', 1767614491.117759, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1170316,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"mail","via_options":{}}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"address@example.com","push":"address"}}}},"recipient":"recipient:e9a29d2179dfbcd5be55d1ef7f4cca96","details":{"channel":"mail","category":"news","chooser":"address:338bb64ea03b82ee256e854875d4329b"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7ce57ac2891b435de-00000000.push', 'preferences:push:1', 1767614491.1196876, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1191907,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[5]}},"recipient":"members:5","details":{"channel":"push","category":"news","chooser":"members:5"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce2ce4f6b4fdeea992.apprise', 'deliveries:apprise:0', 1767614490.4882357, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.4880362,"policy":{},"body":{"route":{"$":"tuple","v":["json://<endpoint>/apprise"]},"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"routed","channel":"apprise","via_options":{"route":"json://<endpoint>/apprise"}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"apprise"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1ce3c418224b03675e4.mail', 'deliveries:mail:0', 1767614490.4923432, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.491969,"policy":{"encrypted":true},"body":"gAAAAABrN4PMZBptULlr3vMxbjakbP4-g8h4RGZlKYNTiqk-HfOk1SK2oagPp08cvfRYQac0HSxaaOlgKm1OViwcrrSGD0GifiFUT-4YHPgrp91lz0O-FH5Sp17rSFTkSpzpxlk-jT17hFpuKKYQYIieo8QDajjDM4Tt-9YilLtxr_ef2YOwEXX96wjwG6X3SO--fYa9MWKLhq67LgWxMqeFxP8RtsxoP3mXiHfC8pKS7etWTU7LspVeVY5FbnD14ymnTNBOA8cvPtvbStlNajcGXEjB6UQxz-DOr-dsON_Dntg7RB4nbbozgO6QFXARbixyw6286EbUrAgsxVjcnPns30Cp6evzjAaVPCJ3nQlOIvqQ5e23gsU=","recipient":"members:1","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d1f0794443b98497e0.sms.fallback', 'fallbacks:sms:0', 1767618090.750977, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:SlackOrLaterSms","created_at":1767614490.734713,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:SlackOrLaterSms","v":{"text":"started","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[2]}},"recipient":"members:2","details":{"channel":"sms"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d291caa982d48d5e9d.slack', 'fallbacks:slack:0', 1767614490.7762997, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.77601,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"waiting","channel":"slack","via_options":{"fallback":"push"}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[2]}},"recipient":"members:2","details":{"channel":"slack","fallback":{"type":"job","id":"0647a2d1d291caa982d48d5e9d.push.fallback","line":["fallbacks","push",0,"default"],"envelope":"{\"v\":1,\"kind\":\"delivery\",\"name\":\"tests.store.released.application:Say\",\"created_at\":1767614490.77601,\"policy\":{},\"body\":{\"notification\":{\"$\":\"object\",\"class\":\"tests.store.released.application:Say\",\"v\":{\"text\":\"waiting\",\"channel\":\"slack\",\"via_options\":{\"fallback\":\"push\"}}},\"recipient\":{\"$\":\"model\",\"class\":\"tests.store.released.application:Member\",\"v\":[2]}},\"recipient\":\"members:2\",\"details\":{\"channel\":\"push\"}}","connection":"database"}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d43e2449455b9c99dc78d08c', 'calls:jobs:0', 1767614490.8860338, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:copy","created_at":1767614490.8857534,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:copy","v":{"args":{"$":"tuple","v":["a","b"]},"kwargs":{}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d4459caec235d027bf241554', 'calls:jobs:0', 1767614490.8877926, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:copy","created_at":1767614490.8876243,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:copy","v":{"args":{"$":"tuple","v":["g","h"]},"kwargs":{"verify":true}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d44bcc2f4268e192b812c7d4', 'calls:jobs:0', 1767614490.8894453, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:Work","created_at":1767614490.889205,"policy":{"encrypted":true},"body":"gAAAAABrN4PNal6DR--vqpd13aySPX3cweHjosVD7E-r_DrTAR1rBpbHLp-4-kavA8KsRugrZXUEjOYK-0S231K5Z1RIDJN_R4AKGGK4l0GMzDAnKHjb6io6Cweb8IBTKwgUEHAAgoMo4Kwj8qdKLX4VOzXViRyG2x9YvDxX8HhxmC651lqTOj54fEAANpZkMuo-n88YSVcvZkHZER-t0U9lZndREi5BPw=="}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d4570d5bfba51ab09d72ee77', 'slack-targets:jobs:0', 1767614490.8923016, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:Work","created_at":1767614490.8920968,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Work","v":{"value":[{"$":"object","class":"notify.channels.slack.routes:Conversation","v":{"channel":"#ops","token":"token"}},{"$":"object","class":"notify.channels.slack.routes:Webhook","v":{"url":"https://example.com/hook"}}]}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d511ec6d17635ebda0.mail', 'keys:mail:0', 1767614490.940273, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.9398844,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"waiting","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d5266eb79d0c71f8fd-00000000.mail', 'keys:mail:1', 1767614490.9454203, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.945134,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"launch","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d53980688b57cdc636344815', 'keys:jobs:0', 1767614490.9507394, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:UniqueWork","created_at":1767614490.9502661,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:UniqueWork","v":{"value":[{"$":"namedtuple","class":"tests.store.released.application:Span","v":[1,2]},{"$":"member","class":"tests.store.released.application:Color","v":"GREEN"},{"$":"enum","class":"tests.store.released.application:Access","v":3},{"$":"pydantic","class":"tests.store.released.application:Account","v":{"site":{"$":"wrapped","class":"pydantic.networks:HttpUrl","v":"https://example.com/a"},"password":{"$":"wrapped","class":"pydantic.types:SecretStr","v":"hunter22"},"span":{"$":"namedtuple","class":"tests.store.released.application:Span","v":[3,4]},"plan":"free"},"private":{},"set":["password","site","span"]},{"$":"object","class":"tests.store.released.application:Guest","v":{"id":7,"email":"guest@example.com"}},{"$":"datetime","v":["2026-10-25T02:30:00+01:00","Europe/Berlin",1]},[{"$":"date","v":"2026-05-04"},{"$":"time","v":["07:30:00",null,0]},{"$":"timedelta","v":[1,0,5]},{"$":"zone","v":"Asia/Tokyo"}],[{"$":"decimal","v":"1.10"},{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},{"$":"bytes","v":"/w=="},{"$":"path","v":"a/b"},{"$":"ipv4","v":"192.0.2.1"},{"$":"float","v":"inf"},1180591620717411303424],{"$":"dict","keys":["$",3,{"$":"tuple","v":[5,6]}],"v":[{"$":"tuple","v":[1,"é"]},{"$":"set","v":[4]},{"$":"frozenset","v":[7]}]}]}}},"unique":"unique:bf7e651fe9a5acd87142bebe888ac0d5"}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d44eca2f0836131fd7669c18', 'user-values:jobs:0', 1767614490.8903625, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:Work","created_at":1767614490.8901772,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Work","v":{"value":[{"$":"namedtuple","class":"tests.store.released.application:Span","v":[1,2]},{"$":"member","class":"tests.store.released.application:Color","v":"GREEN"},{"$":"enum","class":"tests.store.released.application:Access","v":3},{"$":"pydantic","class":"tests.store.released.application:Account","v":{"site":{"$":"wrapped","class":"pydantic.networks:HttpUrl","v":"https://example.com/a"},"password":{"$":"wrapped","class":"pydantic.types:SecretStr","v":"hunter22"},"span":{"$":"namedtuple","class":"tests.store.released.application:Span","v":[3,4]},"plan":"free"},"private":{},"set":["password","site","span"]},{"$":"object","class":"tests.store.released.application:Guest","v":{"id":7,"email":"guest@example.com"}},{"$":"datetime","v":["2026-10-25T02:30:00+01:00","Europe/Berlin",1]},[{"$":"date","v":"2026-05-04"},{"$":"time","v":["07:30:00",null,0]},{"$":"timedelta","v":[1,0,5]},{"$":"zone","v":"Asia/Tokyo"}],[{"$":"decimal","v":"1.10"},{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},{"$":"bytes","v":"/w=="},{"$":"path","v":"a/b"},{"$":"ipv4","v":"192.0.2.1"},{"$":"float","v":"inf"},1180591620717411303424],{"$":"dict","keys":["$",3,{"$":"tuple","v":[5,6]}],"v":[{"$":"tuple","v":[1,"é"]},{"$":"set","v":[4]},{"$":"frozenset","v":[7]}]}]}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d5206085fa9d556135.mail', 'keys:mail:0', 1767614490.9438374, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.9435837,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"waiting","channel":"mail","via_options":{}}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"eve@example.com"}}}},"recipient":"recipient:f1cc696dd346eaf73a47b47b19f5e3c4","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d531f57f8543a27036484f17-abeb38b647c7e5dd', 'keys:jobs:0', 1767614490.9493043, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:Work","created_at":1767614490.948128,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Work","v":{"value":"chained"}}},"groups":["0647a2d1d531f57f8543a27036484f17"]}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d5485003be845ad5264be24f', 'keys:jobs:0', 1767614490.9540887, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:reindex","created_at":1767614490.9538705,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:reindex","v":{"args":{"$":"tuple","v":[2,3]},"kwargs":{}}}},"unique":"unique:608d680eca8fbb3b6a748ea62edb6da5"}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d55bf896f67d3f2faa-00000000.mail', 'cancelled:mail:1', 1767614490.9592113, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.95884,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"all cancelled","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d55bf896f67d3f2faa-00000001.mail', 'cancelled:mail:1', 1767614490.9592113, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.95884,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"all cancelled","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[2]}},"recipient":"members:2","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d5870896689028b5d7.mail', 'cancelled:mail:0', 1767618090.9701245, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.9698644,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"kept","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d728ae635004357e90.mail', 'preferences:mail:0', 1767650400.0004601, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.0767817,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"held","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[10]}},"recipient":"members:10","details":{"channel":"mail","category":"news","chooser":"members:10"}}', '{"first_due":1767650400.0}');
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7d56425bf6c98363c-00000000.mail', 'preferences:mail:1', 1767614491.1214926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1209955,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[5]}},"recipient":"members:5","details":{"channel":"mail","category":"offers","chooser":"members:5"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7d56425bf6c98363c-00000001.mail', 'preferences:mail:1', 1767614491.1214926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1209955,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[6]}},"recipient":"members:6","details":{"channel":"mail","category":"offers","chooser":"members:6"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7d56425bf6c98363c-00000002.mail', 'preferences:mail:1', 1767614491.1214926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1209955,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[7]}},"recipient":"members:7","details":{"channel":"mail","category":"offers","chooser":"members:7"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7d56425bf6c98363c-00000003.mail', 'preferences:mail:1', 1767614491.1214926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1209955,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[8]}},"recipient":"members:8","details":{"channel":"mail","category":"offers","chooser":"members:8"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7d56425bf6c98363c-00000004.mail', 'preferences:mail:1', 1767614491.1214926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1209955,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[9]}},"recipient":"members:9","details":{"channel":"mail","category":"offers","chooser":"members:9"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d452ec8470342117cfd96313', 'library-values:jobs:0', 1767614490.8915515, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:Work","created_at":1767614490.8913088,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Work","v":{"value":[{"$":"object","class":"notify.channels.links:Link","v":{"label":"order 7","url":"https://example.com/7"}},{"$":"object","class":"notify.channels.links:Mention","v":{"id":"U0123ABC"}},{"$":"object","class":"notify.channels.mail.markup:Markdown","v":{"source":"**\u001a**","values":{"$":"tuple","v":[{"$":"object","class":"notify.channels.links:Link","v":{"label":"order 7","url":"https://example.com/7"}}]}}},{"$":"object","class":"notify.channels.slack.markup:Mrkdwn","v":{"source":"*\u001a*","values":{"$":"tuple","v":[{"$":"object","class":"notify.channels.links:Mention","v":{"id":"U0123ABC"}}]}}},{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"ada@example.com","name":"Ada"}},{"$":"object","class":"notify.monitoring.limits:Alerts","v":{"depth":100000,"failures":10,"no_worker":true,"to":{"mail":"ops@example.com"},"wait":5}},{"$":"object","class":"notify.worker.pools:Pool","v":{"balance":"auto","concurrency":null,"connection":null,"cooldown":30.0,"max_processes":2,"memory":null,"min_processes":1,"queues":["high"]}},{"$":"object","class":"notify.channels.base:Report","v":{"address_is_dead":true,"part":"p1","reason":"Barred","state":"failed"}},{"$":"object","class":"notify.notifications.recipients:Sent","v":{"id":"n1","queued":2}},{"$":"object","class":"notify.jobs.base:Dispatched","v":{"id":"j1","queued":1}},{"$":"object","class":"notify.notifications.suppressions:Suppression","v":{"address":"ada@example.com","channel":"mail","created_at":{"$":"datetime","v":["2026-01-05T12:00:00+00:00",null,0]},"delivery_id":null,"reason":"Bounced"}},{"$":"object","class":"notify.notifications.inbox:InboxItem","v":{"created_at":{"$":"datetime","v":["2026-01-05T12:00:00+00:00",null,0]},"data":{"text":"hi"},"id":"n1","read_at":null,"type":"Say"}},{"$":"object","class":"notify.scheduler.ticks:TaskRun","v":{"due_at":{"$":"datetime","v":["2026-01-05T12:00:00+00:00",null,0]},"host":"","name":"backup","output":"df","reason":"No room","seconds":null,"state":"failed"}},{"$":"object","class":"notify.events.models:ModelEvent","v":{"model":null}},{"$":"object","class":"notify.jobs.events:JobEvent","v":{"id":"j1","name":"Work","queue":"low","lane":"jobs","attempt":2,"tags":["a"]}},{"$":"object","class":"notify.notifications.events:NotificationEvent","v":{"notification":null,"recipient":null,"channel":"sms","id":"d1","name":"Say","recipient_key":"members:1"}},{"$":"object","class":"notify.notifications.log:DeliveryRecord","v":{"attempts":0,"channel":"sms","id":"d1","job_id":null,"notification":"Say","provider_id":null,"reason":null,"recipient":"members:1","route":null,"state":"sent","tags":[],"timeline":[],"updated_at":{"$":"datetime","v":["2026-01-05T12:00:00+00:00",null,0]}}},{"$":"object","class":"notify.jobs.flows.handle:BatchStatus","v":{"cancelled":false,"cancelled_jobs":0,"failed":1,"finished":false,"id":"b1","name":"Import","pending":3,"total":4}},{"$":"object","class":"notify.channels.base:Delivery","v":{"attempt":2,"channel":"sms","created_at":1.5,"dead_addresses":{},"id":"d1","locale":"de","may_have_sent":true,"notification":"Say","notification_id":"n1","progress":{},"recipient_key":"members:1","timeout":60.0,"unsubscribe_url":null}},{"$":"object","class":"notify.jobs.failed:FailedJob","v":{"attempts":1,"cause":"c1","error":"No.","errors":["No."],"failed_at":{"$":"datetime","v":["2026-01-05T12:00:00+00:00",null,0]},"id":"j1","lane":"jobs","name":"Work","queue":"low","recipient":null,"tags":["a"],"traceback":null}}]}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d519ce9c70316ee2f9.mail', 'keys:mail:0', 1767614490.9421704, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.9419022,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"waiting","channel":"mail","via_options":{}}},"recipient":{"$":"object","class":"tests.store.released.application:Guest","v":{"id":7,"email":"guest@example.com"}}},"recipient":"Guest:7","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d52c7bec8ff1d0869d3b387d', 'keys:jobs:0', 1767614490.9469273, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:Work","created_at":1767614490.9467335,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Work","v":{"value":"once"}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d541c08a5b45e9f115e99d77', 'keys:jobs:0', 1767614490.9524167, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:reindex","created_at":1767614490.9521825,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:reindex","v":{"args":{"$":"tuple","v":[1]},"kwargs":{}}}},"unique":"unique:0ba60c18820c8eb28c0b82ed523089da"}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d54e6761256efa45d5.mail', 'cancelled:mail:0', 1767614490.9560847, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.9553668,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"cancelled","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d56904bf8418a6c09a-00000000.mail', 'cancelled:mail:1', 1767614490.963555, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.9621806,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"batch cancelled","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail"},"groups":["0647a2d1d56904bf8418a6c09a"],"batch":"0647a2d1d56904bf8418a6c09a"}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d56904bf8418a6c09a-00000001.mail', 'cancelled:mail:1', 1767614490.963555, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.9621806,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"batch cancelled","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[2]}},"recipient":"members:2","details":{"channel":"mail"},"groups":["0647a2d1d56904bf8418a6c09a"],"batch":"0647a2d1d56904bf8418a6c09a"}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d57fc8c8366fac2561.mail', 'cancelled:mail:0', 1767614490.9682846, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614490.9680078,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"cancelled later","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[1]}},"recipient":"members:1","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7c5e84e2bb83da604-00000000.mail', 'preferences:mail:1', 1767614491.117759, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1170316,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[5]}},"recipient":"members:5","details":{"channel":"mail","category":"news","chooser":"members:5"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7c5e84e2bb83da604-00000001.mail', 'preferences:mail:1', 1767614491.117759, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1170316,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[6]}},"recipient":"members:6","details":{"channel":"mail","category":"news","chooser":"members:6"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7ce57ac2891b435de-00000001.push', 'preferences:push:1', 1767614491.1196876, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1191907,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[6]}},"recipient":"members:6","details":{"channel":"push","category":"news","chooser":"members:6"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7ce57ac2891b435de-00000002.push', 'preferences:push:1', 1767614491.1196876, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1191907,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[7]}},"recipient":"members:7","details":{"channel":"push","category":"news","chooser":"members:7"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7ce57ac2891b435de-00000003.push', 'preferences:push:1', 1767614491.1196876, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1191907,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[8]}},"recipient":"members:8","details":{"channel":"push","category":"news","chooser":"members:8"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7ce57ac2891b435de-00000004.push', 'preferences:push:1', 1767614491.1196876, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1191907,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[9]}},"recipient":"members:9","details":{"channel":"push","category":"news","chooser":"members:9"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7ce57ac2891b435de-00000005.push', 'preferences:push:1', 1767614491.1196876, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1191907,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[10]}},"recipient":"members:10","details":{"channel":"push","category":"news","chooser":"members:10"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7ce57ac2891b435de-00000006.push', 'preferences:push:1', 1767614491.1196876, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:News","created_at":1767614491.1191907,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:News","v":{"text":"news","channel":"push","via_options":{}}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"address@example.com","push":"address"}}}},"recipient":"recipient:e9a29d2179dfbcd5be55d1ef7f4cca96","details":{"channel":"push","category":"news","chooser":"address:d34a9d315d3c994e9a1ce6d36320d408"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d8a76ebc18ce3e57b6.database', 'removed:database:0', 1767614491.1750033, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614491.1747663,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"private","channel":"database","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[11]}},"recipient":"members:11","details":{"channel":"database"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d974cc03dee613d490.database', 'removed:database:0', 1767614491.2275708, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614491.2273402,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"private","channel":"database","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[12]}},"recipient":"members:12","details":{"channel":"database"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1da4a9495352e03e5e0.mail', 'removed:mail:0', 1767614491.2825289, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614491.282068,"policy":{},"body":{"snapshot":{"route":"replaced@example.com","message":{"$":"object","class":"notify.channels.mail.outgoing:OutgoingMail","v":{"attachments":[],"bcc":[],"cc":[],"headers":[],"html":"<!DOCTYPE html><html lang=\"en\" dir=\"ltr\"><head>\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<meta name=\"color-scheme\" content=\"light dark\">\n<meta name=\"supported-color-schemes\" content=\"light dark\">\n<meta name=\"format-detection\" content=\"telephone=no, date=no, address=no\">\n<meta name=\"x-apple-disable-message-reformatting\">\n<title>goodbye</title>\n<style>@media (max-width: 520px) {\n  .gutter { padding: 20px 10px !important; }\n  .card { padding: 26px 20px 12px !important; }\n  .header, .footer { padding-left: 21px !important; padding-right: 21px !important; }\n  .content h1 { font-size: 22px !important; }\n  .action { width: 100% !important; }\n}\n@media (prefers-color-scheme: dark) {\n  .page { background-color: #101218 !important; }\n  .card { background-color: #1b1e27 !important; color: #d3d7e0 !important; border-left-color: #2f3442 !important; border-right-color: #2f3442 !important; border-bottom-color: #2f3442 !important; }\n  .header, .header a, .content h1, .content h2, .content h3 { color: #f5f6f9 !important; }\n  .content a { color: #a3aeff !important; }\n  .content .button a { color: #ffffff !important; }\n  .footer, .footer a, .content .fallback, .content .fallback a, .content th, .content blockquote { color: #9ba2b2 !important; }\n  .content th, .content td, .content hr, .content blockquote { border-color: #363c4c !important; }\n  .panel-body, .content pre { background-color: #262a36 !important; }\n  .content p code, .content li code { background-color: #323746 !important; }\n}</style>\n<!--[if mso]><style>body, td, th, p, h1, h2, h3, li, a { font-family: \"Segoe UI\", Arial, sans-serif !important; }</style><![endif]-->\n</head>\n<body class=\"page\" style=\"margin: 0;padding: 0;-webkit-text-size-adjust: 100%;background-color: #f3f4f7;\">\n<table class=\"page frame ltr primary\" border=\"0\" role=\"presentation\" lang=\"en\" dir=\"ltr\" width=\"100%\" cellpadding=\"0\" cellspacing=\"0\" style=\"background-color: #f3f4f7;\">\n<tbody><tr><td class=\"gutter\" align=\"center\" style=\"padding: 36px 16px;\">\n<!--[if mso]><table role=\"presentation\" width=\"600\" cellpadding=\"0\" cellspacing=\"0\" border=\"0\"><tr><td><![endif]-->\n<table class=\"column\" border=\"0\" role=\"presentation\" width=\"100%\" cellpadding=\"0\" cellspacing=\"0\" style=\"max-width: 600px;table-layout: fixed;\">\n<tbody><tr><td class=\"card\" style=\"font-family: -apple-system, BlinkMacSystemFont, ''Segoe UI'', Roboto, Helvetica, Arial, sans-serif;text-align: left;padding: 36px 40px 22px;background-color: #ffffff;border: 1px solid #e2e5ec;border-top: 4px solid #3d4fd6;border-radius: 10px;font-size: 16px;line-height: 1.55;color: #343a48;overflow-wrap: break-word;\"><div class=\"content\" style=\"overflow-x: auto;\">\n<p style=\"margin: 0 0 16px;\">goodbye</p>\n</div></td></tr>\n</tbody></table>\n<!--[if mso]></td></tr></table><![endif]-->\n</td></tr>\n</tbody></table>\n\n\n</body></html>","mailer":null,"reply_to":[],"sender":{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"shop@example.com","name":"Shop"}},"subject":"goodbye","text":"goodbye\n","to":[{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"replaced@example.com","name":null}}]}}}},"recipient":"members:13","details":{"channel":"mail","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7d56425bf6c98363c-00000005.mail', 'preferences:mail:1', 1767614491.1214926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1209955,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[10]}},"recipient":"members:10","details":{"channel":"mail","category":"offers","chooser":"members:10"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7d56425bf6c98363c-00000006.mail', 'preferences:mail:1', 1767614491.1214926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1209955,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"mail","via_options":{}}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"address@example.com","push":"address"}}}},"recipient":"recipient:e9a29d2179dfbcd5be55d1ef7f4cca96","details":{"channel":"mail","category":"offers","chooser":"address:338bb64ea03b82ee256e854875d4329b"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d8a9d02a665f7c339a.mail', 'removed:mail:0', 1767614491.1757555, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614491.175376,"policy":{},"body":{"snapshot":{"route":"forgotten@example.com","message":{"$":"object","class":"notify.channels.mail.outgoing:OutgoingMail","v":{"attachments":[],"bcc":[],"cc":[],"headers":[],"html":"<!DOCTYPE html><html lang=\"en\" dir=\"ltr\"><head>\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<meta name=\"color-scheme\" content=\"light dark\">\n<meta name=\"supported-color-schemes\" content=\"light dark\">\n<meta name=\"format-detection\" content=\"telephone=no, date=no, address=no\">\n<meta name=\"x-apple-disable-message-reformatting\">\n<title>goodbye</title>\n<style>@media (max-width: 520px) {\n  .gutter { padding: 20px 10px !important; }\n  .card { padding: 26px 20px 12px !important; }\n  .header, .footer { padding-left: 21px !important; padding-right: 21px !important; }\n  .content h1 { font-size: 22px !important; }\n  .action { width: 100% !important; }\n}\n@media (prefers-color-scheme: dark) {\n  .page { background-color: #101218 !important; }\n  .card { background-color: #1b1e27 !important; color: #d3d7e0 !important; border-left-color: #2f3442 !important; border-right-color: #2f3442 !important; border-bottom-color: #2f3442 !important; }\n  .header, .header a, .content h1, .content h2, .content h3 { color: #f5f6f9 !important; }\n  .content a { color: #a3aeff !important; }\n  .content .button a { color: #ffffff !important; }\n  .footer, .footer a, .content .fallback, .content .fallback a, .content th, .content blockquote { color: #9ba2b2 !important; }\n  .content th, .content td, .content hr, .content blockquote { border-color: #363c4c !important; }\n  .panel-body, .content pre { background-color: #262a36 !important; }\n  .content p code, .content li code { background-color: #323746 !important; }\n}</style>\n<!--[if mso]><style>body, td, th, p, h1, h2, h3, li, a { font-family: \"Segoe UI\", Arial, sans-serif !important; }</style><![endif]-->\n</head>\n<body class=\"page\" style=\"margin: 0;padding: 0;-webkit-text-size-adjust: 100%;background-color: #f3f4f7;\">\n<table class=\"page frame ltr primary\" border=\"0\" role=\"presentation\" lang=\"en\" dir=\"ltr\" width=\"100%\" cellpadding=\"0\" cellspacing=\"0\" style=\"background-color: #f3f4f7;\">\n<tbody><tr><td class=\"gutter\" align=\"center\" style=\"padding: 36px 16px;\">\n<!--[if mso]><table role=\"presentation\" width=\"600\" cellpadding=\"0\" cellspacing=\"0\" border=\"0\"><tr><td><![endif]-->\n<table class=\"column\" border=\"0\" role=\"presentation\" width=\"100%\" cellpadding=\"0\" cellspacing=\"0\" style=\"max-width: 600px;table-layout: fixed;\">\n<tbody><tr><td class=\"card\" style=\"font-family: -apple-system, BlinkMacSystemFont, ''Segoe UI'', Roboto, Helvetica, Arial, sans-serif;text-align: left;padding: 36px 40px 22px;background-color: #ffffff;border: 1px solid #e2e5ec;border-top: 4px solid #3d4fd6;border-radius: 10px;font-size: 16px;line-height: 1.55;color: #343a48;overflow-wrap: break-word;\"><div class=\"content\" style=\"overflow-x: auto;\">\n<p style=\"margin: 0 0 16px;\">goodbye</p>\n</div></td></tr>\n</tbody></table>\n<!--[if mso]></td></tr></table><![endif]-->\n</td></tr>\n</tbody></table>\n\n\n</body></html>","mailer":null,"reply_to":[],"sender":{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"shop@example.com","name":"Shop"}},"subject":"goodbye","text":"goodbye\n","to":[{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"forgotten@example.com","name":null}}]}}}},"recipient":"members:11","details":{"channel":"mail","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d97158f96cb6c9a82e.mail', 'removed:mail:0', 1767614491.2268271, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614491.2264564,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"private","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[12]}},"recipient":"members:12","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1da478c906d6f8f24cd.database', 'removed:database:0', 1767614491.2815237, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614491.2812915,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"private","channel":"database","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[13]}},"recipient":"members:13","details":{"channel":"database"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1da6c2c20ebd9f943f3.mail', 'removed:mail:0', 1767614491.2910764, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614491.290668,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"welcome back","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[11]}},"recipient":"members:11","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1dac6989158807721e56de12c', 'reused:jobs:0', 1767614491.3141236, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:Ship","created_at":1767614491.313892,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Ship","v":{"order":{"$":"model","class":"tests.store.released.application:Order","v":[4]}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7dca12c6565365ad5-00000000.push', 'preferences:push:1', 1767614491.1233926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1228487,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[5]}},"recipient":"members:5","details":{"channel":"push","category":"offers","chooser":"members:5"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7dca12c6565365ad5-00000001.push', 'preferences:push:1', 1767614491.1233926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1228487,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[6]}},"recipient":"members:6","details":{"channel":"push","category":"offers","chooser":"members:6"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7dca12c6565365ad5-00000002.push', 'preferences:push:1', 1767614491.1233926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1228487,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[7]}},"recipient":"members:7","details":{"channel":"push","category":"offers","chooser":"members:7"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7dca12c6565365ad5-00000003.push', 'preferences:push:1', 1767614491.1233926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1228487,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[8]}},"recipient":"members:8","details":{"channel":"push","category":"offers","chooser":"members:8"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7dca12c6565365ad5-00000004.push', 'preferences:push:1', 1767614491.1233926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1228487,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[9]}},"recipient":"members:9","details":{"channel":"push","category":"offers","chooser":"members:9"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7dca12c6565365ad5-00000005.push', 'preferences:push:1', 1767614491.1233926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1228487,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"push","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[10]}},"recipient":"members:10","details":{"channel":"push","category":"offers","chooser":"members:10"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d7dca12c6565365ad5-00000006.push', 'preferences:push:1', 1767614491.1233926, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Offer","created_at":1767614491.1228487,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Offer","v":{"text":"offer","channel":"push","via_options":{}}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"address@example.com","push":"address"}}}},"recipient":"recipient:e9a29d2179dfbcd5be55d1ef7f4cca96","details":{"channel":"push","category":"offers","chooser":"address:d34a9d315d3c994e9a1ce6d36320d408"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d8a42f6d906dca6bfb.mail', 'removed:mail:0', 1767614491.1742895, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614491.1739352,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"private","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[11]}},"recipient":"members:11","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1d9774aca0208ebbcdc.mail', 'removed:mail:0', 1767614491.2283797, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614491.2279778,"policy":{},"body":{"snapshot":{"route":"deleted@example.com","message":{"$":"object","class":"notify.channels.mail.outgoing:OutgoingMail","v":{"attachments":[],"bcc":[],"cc":[],"headers":[],"html":"<!DOCTYPE html><html lang=\"en\" dir=\"ltr\"><head>\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<meta name=\"color-scheme\" content=\"light dark\">\n<meta name=\"supported-color-schemes\" content=\"light dark\">\n<meta name=\"format-detection\" content=\"telephone=no, date=no, address=no\">\n<meta name=\"x-apple-disable-message-reformatting\">\n<title>goodbye</title>\n<style>@media (max-width: 520px) {\n  .gutter { padding: 20px 10px !important; }\n  .card { padding: 26px 20px 12px !important; }\n  .header, .footer { padding-left: 21px !important; padding-right: 21px !important; }\n  .content h1 { font-size: 22px !important; }\n  .action { width: 100% !important; }\n}\n@media (prefers-color-scheme: dark) {\n  .page { background-color: #101218 !important; }\n  .card { background-color: #1b1e27 !important; color: #d3d7e0 !important; border-left-color: #2f3442 !important; border-right-color: #2f3442 !important; border-bottom-color: #2f3442 !important; }\n  .header, .header a, .content h1, .content h2, .content h3 { color: #f5f6f9 !important; }\n  .content a { color: #a3aeff !important; }\n  .content .button a { color: #ffffff !important; }\n  .footer, .footer a, .content .fallback, .content .fallback a, .content th, .content blockquote { color: #9ba2b2 !important; }\n  .content th, .content td, .content hr, .content blockquote { border-color: #363c4c !important; }\n  .panel-body, .content pre { background-color: #262a36 !important; }\n  .content p code, .content li code { background-color: #323746 !important; }\n}</style>\n<!--[if mso]><style>body, td, th, p, h1, h2, h3, li, a { font-family: \"Segoe UI\", Arial, sans-serif !important; }</style><![endif]-->\n</head>\n<body class=\"page\" style=\"margin: 0;padding: 0;-webkit-text-size-adjust: 100%;background-color: #f3f4f7;\">\n<table class=\"page frame ltr primary\" border=\"0\" role=\"presentation\" lang=\"en\" dir=\"ltr\" width=\"100%\" cellpadding=\"0\" cellspacing=\"0\" style=\"background-color: #f3f4f7;\">\n<tbody><tr><td class=\"gutter\" align=\"center\" style=\"padding: 36px 16px;\">\n<!--[if mso]><table role=\"presentation\" width=\"600\" cellpadding=\"0\" cellspacing=\"0\" border=\"0\"><tr><td><![endif]-->\n<table class=\"column\" border=\"0\" role=\"presentation\" width=\"100%\" cellpadding=\"0\" cellspacing=\"0\" style=\"max-width: 600px;table-layout: fixed;\">\n<tbody><tr><td class=\"card\" style=\"font-family: -apple-system, BlinkMacSystemFont, ''Segoe UI'', Roboto, Helvetica, Arial, sans-serif;text-align: left;padding: 36px 40px 22px;background-color: #ffffff;border: 1px solid #e2e5ec;border-top: 4px solid #3d4fd6;border-radius: 10px;font-size: 16px;line-height: 1.55;color: #343a48;overflow-wrap: break-word;\"><div class=\"content\" style=\"overflow-x: auto;\">\n<p style=\"margin: 0 0 16px;\">goodbye</p>\n</div></td></tr>\n</tbody></table>\n<!--[if mso]></td></tr></table><![endif]-->\n</td></tr>\n</tbody></table>\n\n\n</body></html>","mailer":null,"reply_to":[],"sender":{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"shop@example.com","name":"Shop"}},"subject":"goodbye","text":"goodbye\n","to":[{"$":"object","class":"notify.channels.mail.rendered:Mailbox","v":{"address":"deleted@example.com","name":null}}]}}}},"recipient":"members:12","details":{"channel":"mail","snapshot":true,"locale":"en"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1da43f0bd6f9b100220.mail', 'removed:mail:0', 1767614491.280772, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614491.280368,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"private","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[13]}},"recipient":"members:13","details":{"channel":"mail"}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1dabc6cf7bcc99c2f78b5415a', 'reused:jobs:0', 1767614491.3118157, 0, NULL, 0, 0, '{"v":1,"kind":"job","name":"tests.store.released.application:Ship","created_at":1767614491.3112934,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.application:Ship","v":{"order":{"$":"model","class":"tests.store.released.application:Order","v":[3]}}}}}', NULL);
INSERT INTO public.notify_jobs VALUES ('0647a2d1daaefbdb207833ab04.mail', 'removed:mail:0', 1767614491.3081732, 0, NULL, 0, 0, '{"v":1,"kind":"delivery","name":"tests.store.released.application:Say","created_at":1767614491.3077712,"policy":{},"body":{"notification":{"$":"object","class":"tests.store.released.application:Say","v":{"text":"welcome","channel":"mail","via_options":{}}},"recipient":{"$":"model","class":"tests.store.released.application:Member","v":[13]}},"recipient":"members:13","details":{"channel":"mail"}}', NULL);


INSERT INTO public.notify_keys VALUES ('task-since:87617f76cafb91ea405dfa2754b3fd19', '1767614399.0', 1001767614400.0039);
INSERT INTO public.notify_keys VALUES ('task-since:b71bb5f2354888976d7e3138582f05ad', '1767614399.0', 1001767614400.0039);
INSERT INTO public.notify_keys VALUES ('task-since:1d6a2d7d8c7abbd475d71170a03e1163', '1767614399.0', 1001767614400.0039);
INSERT INTO public.notify_keys VALUES ('task:74d281a5bf0f9d21fc692de3184c317c', '0647a2cc69c988c775e6a718eefb5fb8', 1001767614400.0258);
INSERT INTO public.notify_keys VALUES ('incident:depth:scheduled', '1767614490.130585 e30e11e3', 1001767614490.1306);
INSERT INTO public.notify_keys VALUES ('incident:wait:scheduled', '1767614490.130585 e30e11e3', 1001767614490.1306);
INSERT INTO public.notify_keys VALUES ('alert:d37dfdeaf34bf969b68ed8ed783899c8:mail', 'told', 1768219290.1666908);
INSERT INTO public.notify_keys VALUES ('alert:a09f8e0b8b96b50398c4bc45a623be40:mail', 'told', 1768219290.1778717);
INSERT INTO public.notify_keys VALUES ('fallback:0647a2d1d1f0794443b98497e0.sms.fallback', '90025c84bba69ead', 1775390490.750977);
INSERT INTO public.notify_keys VALUES ('once:2dcda91a84bb5f3489712e4412ddc29f:9e770acc552c3c87b2b7fd16492b5466', '0647a2d1d459bd20d152090f28', 1768219290.8931148);
INSERT INTO public.notify_keys VALUES ('once:2dcda91a84bb5f3489712e4412ddc29f:b4299b539bd4b9f32f28f1c8dc6e0d34', '0647a2d1d511ec6d17635ebda0', 1768219290.940273);
INSERT INTO public.notify_keys VALUES ('once:681163439ca2fb85b9199dc6addf0cac:b4299b539bd4b9f32f28f1c8dc6e0d34', '0647a2d1d519ce9c70316ee2f9', 1768219290.9421704);
INSERT INTO public.notify_keys VALUES ('once:6e060ef6629fe6a4b27fdec5bab7c1bf:b4299b539bd4b9f32f28f1c8dc6e0d34', '0647a2d1d5206085fa9d556135', 1768219290.9438374);
INSERT INTO public.notify_keys VALUES ('once:2dcda91a84bb5f3489712e4412ddc29f:4b08361f982c07411212be1e209fb00f', '0647a2d1d5266eb79d0c71f8fd-00000000', 1768219290.9454203);
INSERT INTO public.notify_keys VALUES ('once:6608785650006e976898e64c1c6460e5:0c4d3c7cd2ebb84bf843a5e9daf5749e', '0647a2d1d52c7bec8ff1d0869d3b387d', 1768219290.9469273);
INSERT INTO public.notify_keys VALUES ('once:6608785650006e976898e64c1c6460e5:7a41c395728029e78288628be26607ae', '0647a2d1d531f57f8543a27036484f17', 1768219290.9483278);
INSERT INTO public.notify_keys VALUES ('unique:bf7e651fe9a5acd87142bebe888ac0d5', '0647a2d1d53980688b57cdc636344815', 1001767614490.9507);
INSERT INTO public.notify_keys VALUES ('unique:0ba60c18820c8eb28c0b82ed523089da', '0647a2d1d541c08a5b45e9f115e99d77', 1001767614490.9524);
INSERT INTO public.notify_keys VALUES ('unique:608d680eca8fbb3b6a748ea62edb6da5', '0647a2d1d5485003be845ad5264be24f', 1001767614490.9541);
INSERT INTO public.notify_keys VALUES ('cancelled:0647a2d1d54e6761256efa45d5', 'cancelled', 1830686490.9560847);
INSERT INTO public.notify_keys VALUES ('cancelled:0647a2d1d55bf896f67d3f2faa', 'cancelled', 1830686490.960397);
INSERT INTO public.notify_keys VALUES ('cancelled:0647a2d1d56904bf8418a6c09a', 'cancelled', 1830686490.9655597);


INSERT INTO public.notify_parts VALUES ('sms:SMS00001', '0647a2d1d051d3d165146b6b61.sms', '{"logged_as":["0647a2d1d051d3d165146b6b61.sms"],"fallback":{"type":"job","id":"0647a2d1d051d3d165146b6b61.mail.fallback","line":["fallbacks","mail",0,"default"],"envelope":"{\"v\":1,\"kind\":\"delivery\",\"name\":\"tests.store.released.application:Say\",\"created_at\":1767614490.6285632,\"policy\":{},\"body\":{\"notification\":{\"$\":\"object\",\"class\":\"tests.store.released.application:Say\",\"v\":{\"text\":\"code of ada\",\"channel\":\"sms\",\"via_options\":{\"fallback\":\"mail\"}}},\"recipient\":{\"$\":\"model\",\"class\":\"tests.store.released.application:Member\",\"v\":[1]}},\"recipient\":\"members:1\",\"details\":{\"channel\":\"mail\"}}","connection":"database"}}', NULL, NULL, NULL, 1767614490.6539624, NULL);
INSERT INTO public.notify_parts VALUES ('sms:SMS00002', '0647a2d1d123e6828a4d32e3ce.sms', '{"logged_as":["0647a2d1d123e6828a4d32e3ce.sms"],"fallback":{"type":"job","id":"0647a2d1d123e6828a4d32e3ce.mail.fallback","line":["fallbacks","mail",0,"default"],"envelope":"{\"v\":1,\"kind\":\"delivery\",\"name\":\"tests.store.released.application:Say\",\"created_at\":1767614490.6823418,\"policy\":{},\"body\":{\"notification\":{\"$\":\"object\",\"class\":\"tests.store.released.application:Say\",\"v\":{\"text\":\"code of bob\",\"channel\":\"sms\",\"via_options\":{\"fallback\":\"mail\"}}},\"recipient\":{\"$\":\"model\",\"class\":\"tests.store.released.application:Member\",\"v\":[2]}},\"recipient\":\"members:2\",\"details\":{\"channel\":\"mail\"}}","connection":"database"}}', NULL, NULL, NULL, 1767614490.707123, NULL);


INSERT INTO public.notify_preferences VALUES ('members:5', '{"rules":[["news",null,false]]}');
INSERT INTO public.notify_preferences VALUES ('members:6', '{"rules":[[null,"mail",false]]}');
INSERT INTO public.notify_preferences VALUES ('members:7', '{"rules":[["news","mail",false]]}');
INSERT INTO public.notify_preferences VALUES ('members:8', '{"rules":[[null,null,false],["news",null,true]]}');
INSERT INTO public.notify_preferences VALUES ('members:9', '{"rules":[["offers",null,false],[null,"mail",true]]}');
INSERT INTO public.notify_preferences VALUES ('members:10', '{"quiet":{"start":"20:00:00","end":"07:00:00","timezone":"Asia/Tokyo"}}');
INSERT INTO public.notify_preferences VALUES ('address:338bb64ea03b82ee256e854875d4329b', '{"rules":[["offers",null,false]]}');
INSERT INTO public.notify_preferences VALUES ('address:d34a9d315d3c994e9a1ce6d36320d408', '{"rules":[["offers",null,false]]}');


INSERT INTO public.notify_schema_version VALUES ('0001');


INSERT INTO public.notify_steps VALUES ('0647a2d1d29512e0bcf72659b44c3ec6', 1, '{"type":"group","id":"0647a2d1d29512045422e51181496577","is_batch":true,"steps":[{"type":"job","id":"0647a2d1d29512e0bcf72659b44c3ec6-1397f5dc6150b429","line":["chain","jobs",0,"default"],"envelope":"{\"v\":1,\"kind\":\"job\",\"name\":\"tests.store.released.application:Work\",\"created_at\":1767614490.7769723,\"policy\":{},\"body\":{\"job\":{\"$\":\"object\",\"class\":\"tests.store.released.application:Work\",\"v\":{\"value\":\"step 3\"}}},\"groups\":[\"0647a2d1d29512e0bcf72659b44c3ec6\",\"0647a2d1d29512045422e51181496577\"],\"batch\":\"0647a2d1d29512045422e51181496577\"}","connection":"database"}],"options":{"queue":"chain"}}');
INSERT INTO public.notify_steps VALUES ('0647a2d1d29512e0bcf72659b44c3ec6', 2, '{"type":"job","id":"0647a2d1d29512e0bcf72659b44c3ec6-f536f1bd1f8b33e1","line":["chain","jobs",0,"default"],"envelope":"{\"v\":1,\"kind\":\"job\",\"name\":\"tests.store.released.application:Work\",\"created_at\":1767614490.7769918,\"policy\":{},\"body\":{\"job\":{\"$\":\"object\",\"class\":\"tests.store.released.application:Work\",\"v\":{\"value\":\"step 4\"}}},\"groups\":[\"0647a2d1d29512e0bcf72659b44c3ec6\"]}","connection":"database"}');
INSERT INTO public.notify_steps VALUES ('0647a2d1d2a156c173c8cb5cd8d06e9d', 0, '{"type":"job","id":"0647a2d1d2a15611f57fdf2cdaf44986-ca38887d40cbe9ce","line":["batch","jobs",0,"default"],"envelope":"{\"v\":1,\"kind\":\"job\",\"name\":\"tests.store.released.application:Work\",\"created_at\":1767614490.7800877,\"policy\":{},\"body\":{\"job\":{\"$\":\"object\",\"class\":\"tests.store.released.application:Work\",\"v\":{\"value\":\"part 3\"}}},\"groups\":[\"0647a2d1d2a15611f57fdf2cdaf44986\",\"0647a2d1d2a156c173c8cb5cd8d06e9d\"],\"batch\":\"0647a2d1d2a15611f57fdf2cdaf44986\"}","connection":"database"}');


INSERT INTO public.notify_suppressions VALUES ('mail:gone@example.com', 'complained', NULL, '2026-01-05 12:01:30.488624');


INSERT INTO public.notify_ticks VALUES ('72040c702e1b42d492ecb6634104c9fa:001767614400', 'daily', 1767614400, '6517e895a1d4a9ae', 'host', 'queued', NULL, 1798800332.207798, 1798800332.207798, NULL);
INSERT INTO public.notify_ticks VALUES ('74d281a5bf0f9d21fc692de3184c317c:001767614400', 'cleanup', 1767614400, '7a7c2c8f0fcef718', 'host', 'queued', NULL, 1798800332.217044, 1798800332.217044, NULL);
INSERT INTO public.notify_ticks VALUES ('f67fd5141d432aa85c5d4facba76b8db:001767614400', 'backup', 1767614400, 'fbee9122d3356d15', 'host', 'failed', 'OSError: The disk is full.', 1798800332.221873, 1798800362.221873, 1798800332.226707);


INSERT INTO public.notify_totals VALUES ('0000:00000000000:events:jobs', 1, 0, 1, 0, 180.02552151679993, 0.021195900000066104);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:events:push', 1, 0, 1, 0, 180.0690701007843, 0.01385843000002751);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:events:jobs', 1, 0, 1, 0, 180.02552151679993, 0.021195900000066104);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:events:push', 1, 0, 1, 0, 180.0690701007843, 0.01385843000002751);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:events:jobs', 1, 0, 1, 0, 180.02552151679993, 0.021195900000066104);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:events:push', 1, 0, 1, 0, 180.0690701007843, 0.01385843000002751);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:deliveries:database', 2, 0, 0, 0, 0.03879284858703613, 0.0012982800001282158);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:deliveries:slack', 0, 1, 0, 0, 0.030306100845336914, 0.011963899999955174);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:deliveries:database', 2, 0, 0, 0, 0.03879284858703613, 0.0012982800001282158);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:deliveries:slack', 0, 1, 0, 0, 0.030306100845336914, 0.011963899999955174);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:deliveries:database', 2, 0, 0, 0, 0.03879284858703613, 0.0012982800001282158);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:deliveries:slack', 0, 1, 0, 0, 0.030306100845336914, 0.011963899999955174);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:digests:push', 0, 0, 1, 0, 0.053672075271606445, 0.0073951699999952325);
INSERT INTO public.notify_totals VALUES ('0060:01767618060:digests:push', 0, 0, 1, 0, 0.053672075271606445, 0.0073951699999952325);
INSERT INTO public.notify_totals VALUES ('3600:01767618000:digests:push', 0, 0, 1, 0, 0.053672075271606445, 0.0073951699999952325);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:calls:jobs', 0, 1, 0, 0, 0.009178638458251953, 0.00025783000000956235);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:calls:jobs', 0, 1, 0, 0, 0.009178638458251953, 0.00025783000000956235);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:fallbacks:sms', 2, 0, 0, 0, 0.026422977447509766, 0.02044813999998496);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:fallbacks:sms', 2, 0, 0, 0, 0.026422977447509766, 0.02044813999998496);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:fallbacks:sms', 2, 0, 0, 0, 0.026422977447509766, 0.02044813999998496);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:fallbacks:slack', 0, 0, 0, 1, 0, 0);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:fallbacks:slack', 0, 0, 0, 1, 0, 0);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:fallbacks:slack', 0, 0, 0, 1, 0, 0);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:batch:jobs', 1, 1, 0, 0, 0.04530191421508789, 0.0015952800000604839);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:broken:jobs', 1, 1, 1, 0, 0.03447604179382324, 0.002291179999929227);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:chain:jobs', 1, 1, 0, 0, 0.03531312942504883, 0.001068789999976616);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:batch:jobs', 1, 1, 0, 0, 0.04530191421508789, 0.0015952800000604839);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:broken:jobs', 1, 1, 1, 0, 0.03447604179382324, 0.002291179999929227);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:chain:jobs', 1, 1, 0, 0, 0.03531312942504883, 0.001068789999976616);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:batch:jobs', 1, 1, 0, 0, 0.04530191421508789, 0.0015952800000604839);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:broken:jobs', 1, 1, 1, 0, 0.03447604179382324, 0.002291179999929227);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:chain:jobs', 1, 1, 0, 0, 0.03531312942504883, 0.001068789999976616);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:calls:jobs', 0, 1, 0, 0, 0.009178638458251953, 0.00025783000000956235);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:keys:mail', 1, 0, 0, 0, 0.018228769302368164, 0.0017788400000426918);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:keys:mail', 1, 0, 0, 0, 0.018228769302368164, 0.0017788400000426918);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:keys:mail', 1, 0, 0, 0, 0.018228769302368164, 0.0017788400000426918);
INSERT INTO public.notify_totals VALUES ('0000:00000000000:links:mail', 5, 0, 0, 0, 0.08656930923461914, 0.011152949999996054);
INSERT INTO public.notify_totals VALUES ('0060:01767614460:links:mail', 5, 0, 0, 0, 0.08656930923461914, 0.011152949999996054);
INSERT INTO public.notify_totals VALUES ('3600:01767614400:links:mail', 5, 0, 0, 0, 0.08656930923461914, 0.011152949999996054);


INSERT INTO public.orders VALUES (2, 'pencil');
INSERT INTO public.orders VALUES (4, 'new');


INSERT INTO public.saved VALUES ('read', '0647a2d1cd0de8692647c5bc29');
INSERT INTO public.saved VALUES ('unread', '0647a2d1cd233334a09665178d');
INSERT INTO public.saved VALUES ('sms to ada', 'SMS00001');
INSERT INTO public.saved VALUES ('sms to bob', 'SMS00002');
INSERT INTO public.saved VALUES ('batch', '0647a2d1d2a15611f57fdf2cdaf44986');
INSERT INTO public.saved VALUES ('to cancel', '0647a2d1d57fc8c8366fac2561');
INSERT INTO public.saved VALUES ('member''s link', 'https://shop.example.com/notify/unsubscribe/WyJtZW1iZXJzOjQiLCJuZXdzIiwibWFpbCIsMTc2NzYxNDQ5MC45NzEzODUyLCJlbiJd.wtqXKRN5E0_QJv2PUPZNOMw1ZJdyj20W0dnQ1h2oVpw');
INSERT INTO public.saved VALUES ('address''s link', 'https://shop.example.com/notify/unsubscribe/WyJhZGRyZXNzOmJmNGE4ZTRjNzhkNDU1YmMxMjZlMGI5NmM2OGRiZjI1IiwibmV3cyIsIm1haWwiLDE3Njc2MTQ0OTEuMDE5MTM3MSwiZW4iXQ.XlprKjlSW1O0UdUpN-BS560uRo8NutLMfHyuqFQ1uFU');
INSERT INTO public.saved VALUES ('forgotten link', 'https://shop.example.com/notify/unsubscribe/WyJtZW1iZXJzOjExIiwibmV3cyIsIm1haWwiLDE3Njc2MTQ0OTEuMTI3MjkxMiwiZW4iXQ.5hDCj0VH9YIJfT3sk0eN4J2zsjQhC-9vK_ly5VpCNvw');
INSERT INTO public.saved VALUES ('deleted link', 'https://shop.example.com/notify/unsubscribe/WyJtZW1iZXJzOjEyIiwibmV3cyIsIm1haWwiLDE3Njc2MTQ0OTEuMTc2MzQ3MywiZW4iXQ.Q07OApyYYcdr_1_6elI4zDySsCHwEPkFcNYszN1n3no');
INSERT INTO public.saved VALUES ('replaced link', 'https://shop.example.com/notify/unsubscribe/WyJtZW1iZXJzOjEzIiwibmV3cyIsIm1haWwiLDE3Njc2MTQ0OTEuMjI4OTA0NywiZW4iXQ.kMIRXYJnd9LM51idbfppVOnrR04rRGa8CCDTSD8874Y');


SELECT pg_catalog.setval('public.members_id_seq', 13, true);


SELECT pg_catalog.setval('public.orders_id_seq', 4, true);


ALTER TABLE ONLY public.members
    ADD CONSTRAINT members_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_broadcasts
    ADD CONSTRAINT notify_broadcasts_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_controls
    ADD CONSTRAINT notify_controls_pkey PRIMARY KEY (name);


ALTER TABLE ONLY public.notify_deliveries
    ADD CONSTRAINT notify_deliveries_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_digest_items
    ADD CONSTRAINT notify_digest_items_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_digests
    ADD CONSTRAINT notify_digests_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_failed_jobs
    ADD CONSTRAINT notify_failed_jobs_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_feeds
    ADD CONSTRAINT notify_feeds_pkey PRIMARY KEY (recipient);


ALTER TABLE ONLY public.notify_forgotten
    ADD CONSTRAINT notify_forgotten_pkey PRIMARY KEY (digest);


ALTER TABLE ONLY public.notify_groups
    ADD CONSTRAINT notify_groups_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_inbox
    ADD CONSTRAINT notify_inbox_pkey PRIMARY KEY (recipient, id);


ALTER TABLE ONLY public.notify_jobs
    ADD CONSTRAINT notify_jobs_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_keys
    ADD CONSTRAINT notify_keys_pkey PRIMARY KEY (name);


ALTER TABLE ONLY public.notify_parts
    ADD CONSTRAINT notify_parts_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_preferences
    ADD CONSTRAINT notify_preferences_pkey PRIMARY KEY (recipient);


ALTER TABLE ONLY public.notify_rates
    ADD CONSTRAINT notify_rates_pkey PRIMARY KEY (name);


ALTER TABLE ONLY public.notify_schema_version
    ADD CONSTRAINT notify_schema_version_pkc PRIMARY KEY (version_num);


ALTER TABLE ONLY public.notify_steps
    ADD CONSTRAINT notify_steps_pkey PRIMARY KEY (chain_id, "position");


ALTER TABLE ONLY public.notify_suppressions
    ADD CONSTRAINT notify_suppressions_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_tickets
    ADD CONSTRAINT notify_tickets_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_ticks
    ADD CONSTRAINT notify_ticks_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_totals
    ADD CONSTRAINT notify_totals_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.notify_workers
    ADD CONSTRAINT notify_workers_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);


ALTER TABLE ONLY public.saved
    ADD CONSTRAINT saved_pkey PRIMARY KEY (name);


CREATE INDEX notify_broadcasts_recipient ON public.notify_broadcasts USING btree (recipient);


CREATE INDEX notify_broadcasts_time ON public.notify_broadcasts USING btree (sent_at);


CREATE INDEX notify_deliveries_address ON public.notify_deliveries USING btree (address, id);


CREATE INDEX notify_deliveries_recipient ON public.notify_deliveries USING btree (recipient, id);


CREATE INDEX notify_digest_items_recipient ON public.notify_digest_items USING btree (recipient);


CREATE INDEX notify_digests_recipient ON public.notify_digests USING btree (recipient);


CREATE INDEX notify_failed_jobs_cause ON public.notify_failed_jobs USING btree (cause, failed_at);


CREATE INDEX notify_failed_jobs_erase ON public.notify_failed_jobs USING btree (erase_at);


CREATE INDEX notify_failed_jobs_recipient ON public.notify_failed_jobs USING btree (recipient);


CREATE INDEX notify_failed_jobs_time ON public.notify_failed_jobs USING btree (failed_at);


CREATE INDEX notify_forgotten_unswept ON public.notify_forgotten USING btree (recipient);


CREATE INDEX notify_groups_finished ON public.notify_groups USING btree (finished_at);


CREATE INDEX notify_inbox_page ON public.notify_inbox USING btree (recipient, created_at, id);


CREATE INDEX notify_inbox_unread ON public.notify_inbox USING btree (recipient, unread, created_at, id);


CREATE INDEX notify_jobs_claim ON public.notify_jobs USING btree (leased_until, line, due_at);


CREATE INDEX notify_keys_expiry ON public.notify_keys USING btree (expires_at);


CREATE INDEX notify_parts_delivery ON public.notify_parts USING btree (delivery_id);


CREATE INDEX notify_parts_erase ON public.notify_parts USING btree (erase_at);


CREATE INDEX notify_parts_time ON public.notify_parts USING btree (noted_at);


CREATE INDEX notify_rates_expiry ON public.notify_rates USING btree (expires_at);


CREATE INDEX notify_suppressions_time ON public.notify_suppressions USING btree (created_at);


CREATE INDEX notify_ticks_due ON public.notify_ticks USING btree (due_at);

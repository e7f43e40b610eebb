BEGIN TRANSACTION;
CREATE TABLE invoices (
	id INTEGER NOT NULL, 
	total VARCHAR(20) NOT NULL, 
	user_id INTEGER, 
	PRIMARY KEY (id), 
	FOREIGN KEY(user_id) REFERENCES users (id)
);
INSERT INTO "invoices" VALUES(1,'12.00',NULL);
CREATE TABLE notify_broadcasts (
	id VARCHAR(48) NOT NULL, 
	recipient VARCHAR(255) NOT NULL, 
	body TEXT NOT NULL, 
	sent_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE notify_controls (
	name VARCHAR(100) NOT NULL, 
	value VARCHAR(100) NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE notify_deliveries (
	id VARCHAR(100) NOT NULL, 
	notification VARCHAR(255) NOT NULL, 
	recipient VARCHAR(255), 
	channel VARCHAR(40) NOT NULL, 
	route TEXT, 
	address VARCHAR(255), 
	state VARCHAR(16) NOT NULL, 
	reason TEXT, 
	attempts INTEGER NOT NULL, 
	errors TEXT, 
	provider_id VARCHAR(255), 
	job_id VARCHAR(100), 
	tags TEXT, 
	updated_at DATETIME NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "notify_deliveries" VALUES('0663f6d2366c232788a50cd659.push','Commented','users:1','push',NULL,NULL,'retrying','digest',0,NULL,NULL,'0663f6d236efb62425ea15eeb7.push',NULL,'2027-01-01 00:00:00.184246');
INSERT INTO "notify_deliveries" VALUES('0663f6d2366fd52dc0fe726ddb.push','Commented','users:1','push',NULL,NULL,'retrying','digest',0,NULL,NULL,'0663f6d236efb62425ea15eeb7.push',NULL,'2027-01-01 00:00:00.184246');
INSERT INTO "notify_deliveries" VALUES('0663f6d236724666f775734983.push','Note','users:1','push',NULL,NULL,'failed','No.',1,'[{"at":1798761600.1887963,"message":"No."}]',NULL,NULL,NULL,'2027-01-01 00:00:00.194172');
INSERT INTO "notify_deliveries" VALUES('0663f6d23664bcdfa50a888ce9.database','Note','users:1','database',NULL,NULL,'sent',NULL,1,NULL,NULL,NULL,NULL,'2027-01-01 00:00:00.194172');
INSERT INTO "notify_deliveries" VALUES('0663f6d23764247704a3884e29.push','Note','users:1','push',NULL,NULL,'retrying','TimeoutError',1,'[{"at":1798761600.220343,"message":"TimeoutError"}]',NULL,NULL,NULL,'2027-01-01 00:00:00.221891');
CREATE TABLE notify_digest_items (
	id VARCHAR(200) NOT NULL, 
	recipient VARCHAR(255), 
	envelope TEXT NOT NULL, 
	failed_job VARCHAR(100), 
	orphaned_at DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "notify_digest_items" VALUES('0663f6d236efb62425ea15eeb7.push/0663f6d2366c232788a50cd659.push','users:1','{"v":1,"kind":"delivery","name":"tests.support.forum:Commented","created_at":1798761600.1505632,"policy":{},"body":{"notification":{"$":"object","class":"tests.support.forum:Commented","v":{"text":"one","post":1,"channel":"push","window":900,"invoice":null}},"recipient":{"$":"model","class":"tests.support.shop:User","v":[1]}},"recipient":"users:1","details":{"channel":"push","sandbox":true,"digest":{"key":"17aae3f2c74672de9fd8c345ecf1ab48","seconds":900.0}}}',NULL,NULL);
INSERT INTO "notify_digest_items" VALUES('0663f6d236efb62425ea15eeb7.push/0663f6d2366fd52dc0fe726ddb.push','users:1','{"v":1,"kind":"delivery","name":"tests.support.forum:Commented","created_at":1798761600.1515088,"policy":{},"body":{"notification":{"$":"object","class":"tests.support.forum:Commented","v":{"text":"two","post":1,"channel":"push","window":900,"invoice":null}},"recipient":{"$":"model","class":"tests.support.shop:User","v":[1]}},"recipient":"users:1","details":{"channel":"push","sandbox":true,"digest":{"key":"17aae3f2c74672de9fd8c345ecf1ab48","seconds":900.0}}}',NULL,NULL);
CREATE TABLE notify_digests (
	id VARCHAR(32) NOT NULL, 
	recipient VARCHAR(255), 
	job_id VARCHAR(100) NOT NULL, 
	size INTEGER NOT NULL, 
	weight INTEGER NOT NULL, 
	due_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "notify_digests" VALUES('17aae3f2c74672de9fd8c345ecf1ab48','users:1','0663f6d236efb62425ea15eeb7.push',2,924,1.79876250015108919144e+09);
CREATE TABLE notify_failed_jobs (
	id VARCHAR(100) NOT NULL, 
	queue VARCHAR(64) NOT NULL, 
	lane VARCHAR(40) NOT NULL, 
	connection VARCHAR(64) NOT NULL, 
	ranking SMALLINT NOT NULL, 
	name VARCHAR(255) NOT NULL, 
	recipient VARCHAR(255), 
	envelope TEXT NOT NULL, 
	history TEXT NOT NULL, 
	error TEXT NOT NULL, 
	cause VARCHAR(32) NOT NULL, 
	traceback TEXT, 
	tags TEXT, 
	failed_at DATETIME NOT NULL, 
	erase_at DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "notify_failed_jobs" VALUES('0663f6d236724666f775734983.push','default','push','default',0,'tests.support.shop:Note','users:1','{"v":1,"kind":"delivery","name":"tests.support.shop:Note","created_at":1798761600.1521337,"policy":{},"body":{"notification":{"$":"object","class":"tests.support.shop:Note","v":{"text":"failed"}},"recipient":{"$":"model","class":"tests.support.shop:User","v":[1]}},"recipient":"users:1","details":{"channel":"push","sandbox":true}}','{"attempts":1,"exceptions":1,"errors":[{"at":1798761600.1887963,"message":"No."}],"first_due":1798761600.152359}','No.','6503467bf8cf7286269a1cd269a2fad5','Traceback (most recent call last):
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
  File "tests/support/shop.py", line 115, in send
    raise step
notify.errors.Fail: No.
',NULL,'2027-01-01 00:00:00.192632',NULL);
CREATE TABLE notify_feeds (
	recipient VARCHAR(255) NOT NULL, 
	position BIGINT NOT NULL, 
	PRIMARY KEY (recipient)
);
CREATE TABLE notify_forgotten (
	digest VARCHAR(32) NOT NULL, 
	deleted_at DOUBLE NOT NULL, 
	erased_at DOUBLE NOT NULL, 
	recipient VARCHAR(255), 
	PRIMARY KEY (digest)
);
CREATE TABLE notify_groups (
	id VARCHAR(32) NOT NULL, 
	state TEXT NOT NULL, 
	callbacks TEXT, 
	is_batch SMALLINT NOT NULL, 
	cancelled_at DOUBLE, 
	finished_at DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "notify_groups" VALUES('0663f6d237fe11eae49456ea93985436','{"path":["0663f6d237fe11eae49456ea93985436"],"total":3,"pending":3,"open_steps":2}','{}',0,NULL,NULL);
CREATE TABLE notify_inbox (
	recipient VARCHAR(255) NOT NULL, 
	id VARCHAR(40) NOT NULL, 
	type VARCHAR(255) NOT NULL, 
	data TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	read_at DATETIME, 
	unread SMALLINT NOT NULL, 
	PRIMARY KEY (recipient, id)
);
INSERT INTO "notify_inbox" VALUES('users:1','0663f6d23664bcdfa50a888ce9','Note','{"text":"read before"}','2027-01-01 00:00:00.149248',NULL,1);
CREATE TABLE notify_jobs (
	id VARCHAR(100) NOT NULL, 
	line VARCHAR(200) NOT NULL, 
	due_at DOUBLE NOT NULL, 
	leased_until DOUBLE NOT NULL, 
	token VARCHAR(64), 
	crashes INTEGER NOT NULL, 
	leg BIGINT NOT NULL, 
	envelope TEXT NOT NULL, 
	history TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "notify_jobs" VALUES('0663f6d236efb62425ea15eeb7.push','default:push:0',1.79876250015108919144e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"tests.support.forum:Commented","created_at":1798761600.1505632,"policy":{},"body":{"notification":null,"recipient":{"$":"model","class":"tests.support.shop:User","v":[1]}},"recipient":"users:1","details":{"channel":"push","sandbox":true,"sends_digest":"17aae3f2c74672de9fd8c345ecf1ab48"}}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d23764247704a3884e29.push','default:push:0',1.79876161025389313698e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"tests.support.shop:Note","created_at":1798761600.2140522,"policy":{},"body":{"notification":{"$":"object","class":"tests.support.shop:Note","v":{"text":"retried"}},"recipient":{"$":"model","class":"tests.support.shop:User","v":[1]}},"recipient":"users:1","details":{"channel":"push","sandbox":true}}','{"attempts":1,"exceptions":1,"errors":[{"at":1798761600.220343,"message":"TimeoutError"}],"first_due":1798761600.214324}');
INSERT INTO "notify_jobs" VALUES('0663f6d237aa0c0713245a7956.mail','default:mail:0',1.79876160023256587982e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"tests.support.shop:InvoicePaid","created_at":1798761600.231948,"policy":{},"body":{"notification":{"$":"object","class":"tests.support.shop:InvoicePaid","v":{"invoice":{"$":"model","class":"tests.support.shop:Invoice","v":[1]}}},"recipient":{"$":"model","class":"tests.support.shop:User","v":[1]}},"recipient":"users:1","details":{"channel":"mail","sandbox":true}}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d237aa0c0713245a7956.database','default:database:0',1.79876160023256587982e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"tests.support.shop:InvoicePaid","created_at":1798761600.231948,"policy":{},"body":{"notification":{"$":"object","class":"tests.support.shop:InvoicePaid","v":{"invoice":{"$":"model","class":"tests.support.shop:Invoice","v":[1]}}},"recipient":{"$":"model","class":"tests.support.shop:User","v":[1]}},"recipient":"users:1","details":{"channel":"database","sandbox":true}}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d237aa0c0713245a7956.slack','default:slack:0',1.79876160023256587982e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"tests.support.shop:InvoicePaid","created_at":1798761600.231948,"policy":{},"body":{"notification":{"$":"object","class":"tests.support.shop:InvoicePaid","v":{"invoice":{"$":"model","class":"tests.support.shop:Invoice","v":[1]}}},"recipient":{"$":"model","class":"tests.support.shop:User","v":[1]}},"recipient":"users:1","details":{"channel":"slack","sandbox":true}}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d237aa0c0713245a7956.sms','default:sms:0',1.79876160023256587982e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"tests.support.shop:InvoicePaid","created_at":1798761600.231948,"policy":{},"body":{"notification":{"$":"object","class":"tests.support.shop:InvoicePaid","v":{"invoice":{"$":"model","class":"tests.support.shop:Invoice","v":[1]}}},"recipient":{"$":"model","class":"tests.support.shop:User","v":[1]}},"recipient":"users:1","details":{"channel":"sms","sandbox":true}}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d237aeb33eecede35eb4.push','default:push:0',1.79876160023337268829e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"tests.support.forum:News","created_at":1798761600.2331393,"policy":{},"body":{"notification":{"$":"object","class":"tests.support.forum:News","v":{"text":"opted out"}},"recipient":{"$":"model","class":"tests.support.shop:User","v":[1]}},"recipient":"users:1","details":{"channel":"push","sandbox":true,"category":"news","chooser":"users:1"}}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d237b0fc3b1552bbfaab.push','default:push:0',1.798765200245002985e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"tests.support.shop:Note","created_at":1798761600.2337244,"policy":{"encrypted":true},"body":"gAAAAABrN0njLbG05mmEd6raMqB8rOHR8kFeFBZjP0quD8zSDH27yatfk00hlhAx196sxP4m8nvNaNXWU8YCCO5mi7i05GNCrJ_ShOTSrJTo4usT2yBFJt1hoajjFhTHl7U1k3lh-n3NEd3PRixNrXsgEUWJsHxjb6ivY4DI8LXffiQ-Sxq_I_PbTxV2ChxBFSuG2McranD1kFgq7yhRd6E7taFnwQOnsGht40TDnWOJJXf0wQEqVXMi77DtHyiTJq1tbjnDg6ecboAuxTr5JQ3FCXsnBkYzvQ==","recipient":"users:1","details":{"channel":"push","sandbox":true}}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d237e68aa8ae460bdd34.push','default:push:0',1.79876160024951267242e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"tests.support.shop:Note","created_at":1798761600.2474337,"policy":{},"body":{"snapshot":{"route":"device-1","message":"snapshot"}},"recipient":"users:1","details":{"channel":"push","sandbox":true,"snapshot":true,"locale":"en"}}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d237f0ac5be0fc11cc8f.mail','default:mail:0',1.79876160025042676926e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"tests.support.shop:Note","created_at":1798761600.2500281,"policy":{},"body":{"notification":{"$":"object","class":"tests.support.shop:Note","v":{"text":"fallback"}},"recipient":{"$":"object","class":"tests.support.shop:Customer","v":{"id":1,"name":"Grace","email":null,"locale":null}}},"recipient":"Customer:1","details":{"channel":"mail","sandbox":true,"fallback":{"type":"job","id":"0663f6d237f0ac5be0fc11cc8f.push.fallback","line":["default","push",0,"default"],"envelope":"{\"v\":1,\"kind\":\"delivery\",\"name\":\"tests.support.shop:Note\",\"created_at\":1798761600.2500281,\"policy\":{},\"body\":{\"notification\":{\"$\":\"object\",\"class\":\"tests.support.shop:Note\",\"v\":{\"text\":\"fallback\"}},\"recipient\":{\"$\":\"object\",\"class\":\"tests.support.shop:Customer\",\"v\":{\"id\":1,\"name\":\"Grace\",\"email\":null,\"locale\":null}}},\"recipient\":\"Customer:1\",\"details\":{\"channel\":\"push\",\"sandbox\":true}}","connection":"database"}}}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d237f3a19e7e60f0b64c.mail','default:mail:0',1.79876160025114941597e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"tests.support.shop:Note","created_at":1798761600.2507849,"policy":{},"body":{"notification":{"$":"object","class":"tests.support.shop:Note","v":{"text":"suppressed"}},"recipient":{"$":"object","class":"notify.notifications.recipients:Recipient","v":{"name":null,"locale":null,"routes":{"mail":"gone@example.com"}}}},"recipient":"recipient:82acfbf7fcda295fdc0b6254e44e7723","details":{"channel":"mail","sandbox":true}}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d237f64ad131920a12b62f0ead','default:jobs:0',1.79876160025172162056e+09,0.0,NULL,0,0,'{"v":1,"kind":"job","name":"tests.store.released.making:Sole","created_at":1798761600.2515426,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.making:Sole","v":{"value":"sole"}}},"unique":"unique:a9d6db4da8abe6c8bfbb0c4db88cc4c5"}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d237fbf3347e551437f1b6ae08','default:jobs:0',1.79876160025313234329e+09,0.0,NULL,0,0,'{"v":1,"kind":"job","name":"tests.store.released.making:remember_shipping","created_at":1798761600.2529862,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.making:remember_shipping","v":{"event":{"$":"object","class":"tests.store.released.making:Shipped","v":{"number":42}}}}}}',NULL);
INSERT INTO "notify_jobs" VALUES('0663f6d237fe11eae49456ea93985436-c4fd097a68e446dd','default:jobs:0',1.79876160025428295135e+09,0.0,NULL,0,0,'{"v":1,"kind":"job","name":"tests.store.released.making:Remember","created_at":1798761600.2536023,"policy":{},"body":{"job":{"$":"object","class":"tests.store.released.making:Remember","v":{"value":{"$":"dict","keys":["when","sum","id","raw",3],"v":[{"$":"datetime","v":["2026-05-04T00:00:00+00:00",null,0]},{"$":"decimal","v":"1.10"},{"$":"uuid","v":"00000000-0000-0000-0000-000000000007"},{"$":"bytes","v":"/w=="},{"$":"set","v":["é"]}]}}}},"groups":["0663f6d237fe11eae49456ea93985436"]}',NULL);
CREATE TABLE notify_keys (
	name VARCHAR(255) NOT NULL, 
	owner VARCHAR(170) NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "notify_keys" VALUES('once:d23d9c0916fd212c8310f5868582774b:74455aaaffae8e2188c8d684ab885a5c','0663f6d237b0fc3b1552bbfaab',1.799366400245002985e+09);
INSERT INTO "notify_keys" VALUES('unique:a9d6db4da8abe6c8bfbb0c4db88cc4c5','0663f6d237f64ad131920a12b62f0ead',1.00179876160025170898e+12);
CREATE TABLE notify_parts (
	id VARCHAR(255) NOT NULL, 
	delivery_id VARCHAR(100), 
	context TEXT, 
	state VARCHAR(16), 
	reason TEXT, 
	is_dead SMALLINT, 
	noted_at DOUBLE NOT NULL, 
	erase_at DOUBLE, 
	PRIMARY KEY (id)
);
CREATE TABLE notify_preferences (
	recipient VARCHAR(255) NOT NULL, 
	choices TEXT NOT NULL, 
	PRIMARY KEY (recipient)
);
INSERT INTO "notify_preferences" VALUES('users:1','{"rules":[["news",null,false]]}');
CREATE TABLE notify_rates (
	name VARCHAR(255) NOT NULL, 
	state TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE notify_schema_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT notify_schema_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "notify_schema_version" VALUES('0001');
CREATE TABLE notify_steps (
	chain_id VARCHAR(32) NOT NULL, 
	position INTEGER NOT NULL, 
	"plan" TEXT NOT NULL, 
	PRIMARY KEY (chain_id, position)
);
INSERT INTO "notify_steps" VALUES('0663f6d237fe11eae49456ea93985436',0,'{"type":"group","id":"0663f6d237fe11beeaacf5197ae18a85","is_batch":true,"steps":[{"type":"job","id":"0663f6d237fe11eae49456ea93985436-e7d6e02a3321e2c6","line":["default","jobs",0,"default"],"envelope":"{\"v\":1,\"kind\":\"job\",\"name\":\"tests.store.released.making:Remember\",\"created_at\":1798761600.2536378,\"policy\":{},\"body\":{\"job\":{\"$\":\"object\",\"class\":\"tests.store.released.making:Remember\",\"v\":{\"value\":\"a\"}}},\"groups\":[\"0663f6d237fe11eae49456ea93985436\",\"0663f6d237fe11beeaacf5197ae18a85\"],\"batch\":\"0663f6d237fe11beeaacf5197ae18a85\"}","connection":"database"},{"type":"job","id":"0663f6d237fe11eae49456ea93985436-d9f8a5b481f94c1a","line":["default","jobs",0,"default"],"envelope":"{\"v\":1,\"kind\":\"job\",\"name\":\"tests.store.released.making:Remember\",\"created_at\":1798761600.2536585,\"policy\":{},\"body\":{\"job\":{\"$\":\"object\",\"class\":\"tests.store.released.making:Remember\",\"v\":{\"value\":\"b\"}}},\"groups\":[\"0663f6d237fe11eae49456ea93985436\",\"0663f6d237fe11beeaacf5197ae18a85\"],\"batch\":\"0663f6d237fe11beeaacf5197ae18a85\"}","connection":"database"}],"callbacks":{"then":{"type":"job","id":"0663f6d237fe118790310c33c956ca76","line":["default","jobs",0,"default"],"envelope":"{\"v\":1,\"kind\":\"job\",\"name\":\"tests.store.released.making:Remember\",\"created_at\":1798761600.2536812,\"policy\":{},\"body\":{\"job\":{\"$\":\"object\",\"class\":\"tests.store.released.making:Remember\",\"v\":{\"value\":\"then\"}}},\"batch\":\"0663f6d237fe11beeaacf5197ae18a85\"}","connection":"database"}}}');
CREATE TABLE notify_suppressions (
	id VARCHAR(400) NOT NULL, 
	reason TEXT NOT NULL, 
	delivery_id VARCHAR(100), 
	created_at DATETIME NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "notify_suppressions" VALUES('mail:gone@example.com','added by hand',NULL,'2027-01-01 00:00:00.146964');
CREATE TABLE notify_tickets (
	id VARCHAR(120) NOT NULL, 
	taker VARCHAR(16) NOT NULL, 
	taken_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE notify_ticks (
	id VARCHAR(48) NOT NULL, 
	name VARCHAR(255) NOT NULL, 
	due_at DOUBLE NOT NULL, 
	owner VARCHAR(16) NOT NULL, 
	host VARCHAR(255) NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	reason TEXT, 
	started_at DOUBLE NOT NULL, 
	alive_until DOUBLE NOT NULL, 
	ended_at DOUBLE, 
	PRIMARY KEY (id)
);
CREATE TABLE notify_totals (
	id VARCHAR(130) NOT NULL, 
	done BIGINT NOT NULL, 
	retried BIGINT NOT NULL, 
	failed BIGINT NOT NULL, 
	skipped BIGINT NOT NULL, 
	wait_seconds DOUBLE NOT NULL, 
	run_seconds DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "notify_totals" VALUES('0000:00000000000:default:database',1,0,0,0,3.91333103179931640625e-02,2.44672999906470067799e-03);
INSERT INTO "notify_totals" VALUES('0000:00000000000:default:push',0,1,1,0,3.514766693115234375e-02,9.36926000213134102523e-03);
INSERT INTO "notify_totals" VALUES('0060:01798761600:default:database',1,0,0,0,3.91333103179931640625e-02,2.44672999906470067799e-03);
INSERT INTO "notify_totals" VALUES('0060:01798761600:default:push',0,1,1,0,3.514766693115234375e-02,9.36926000213134102523e-03);
INSERT INTO "notify_totals" VALUES('3600:01798761600:default:database',1,0,0,0,3.91333103179931640625e-02,2.44672999906470067799e-03);
INSERT INTO "notify_totals" VALUES('3600:01798761600:default:push',0,1,1,0,3.514766693115234375e-02,9.36926000213134102523e-03);
CREATE TABLE notify_workers (
	id VARCHAR(32) NOT NULL, 
	host VARCHAR(255) NOT NULL, 
	pid INTEGER NOT NULL, 
	queues TEXT, 
	pool VARCHAR(64), 
	connection VARCHAR(64), 
	started_at DATETIME NOT NULL, 
	alive_until DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE users (
	id INTEGER NOT NULL, 
	name VARCHAR(100) NOT NULL, 
	email VARCHAR(100), 
	phone VARCHAR(100), 
	slack VARCHAR(200), 
	locale VARCHAR(20), 
	PRIMARY KEY (id)
);
INSERT INTO "users" VALUES(1,'Ada','ada@example.com','+1 (415) 555-0100','#billing',NULL);
CREATE INDEX notify_jobs_claim ON notify_jobs (leased_until, line, due_at);
CREATE INDEX notify_failed_jobs_time ON notify_failed_jobs (failed_at);
CREATE INDEX notify_failed_jobs_cause ON notify_failed_jobs (cause, failed_at);
CREATE INDEX notify_failed_jobs_recipient ON notify_failed_jobs (recipient);
CREATE INDEX notify_failed_jobs_erase ON notify_failed_jobs (erase_at);
CREATE INDEX notify_keys_expiry ON notify_keys (expires_at);
CREATE INDEX notify_rates_expiry ON notify_rates (expires_at);
CREATE INDEX notify_groups_finished ON notify_groups (finished_at);
CREATE INDEX notify_deliveries_recipient ON notify_deliveries (recipient, id);
CREATE INDEX notify_deliveries_address ON notify_deliveries (address, id);
CREATE INDEX notify_inbox_page ON notify_inbox (recipient, created_at, id);
CREATE INDEX notify_inbox_unread ON notify_inbox (recipient, unread, created_at, id);
CREATE INDEX notify_forgotten_unswept ON notify_forgotten (recipient);
CREATE INDEX notify_ticks_due ON notify_ticks (due_at);
CREATE INDEX notify_suppressions_time ON notify_suppressions (created_at);
CREATE INDEX notify_digests_recipient ON notify_digests (recipient);
CREATE INDEX notify_digest_items_recipient ON notify_digest_items (recipient);
CREATE INDEX notify_parts_erase ON notify_parts (erase_at);
CREATE INDEX notify_parts_delivery ON notify_parts (delivery_id);
CREATE INDEX notify_parts_time ON notify_parts (noted_at);
CREATE INDEX notify_broadcasts_recipient ON notify_broadcasts (recipient);
CREATE INDEX notify_broadcasts_time ON notify_broadcasts (sent_at);
COMMIT;

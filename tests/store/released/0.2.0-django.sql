BEGIN TRANSACTION;
CREATE TABLE notify_addresses (
	addressee VARCHAR(48) NOT NULL, 
	delivery_id VARCHAR(100) NOT NULL, 
	address VARCHAR(255), 
	tenant VARCHAR(100), 
	PRIMARY KEY (addressee, delivery_id)
);
INSERT INTO "notify_addresses" VALUES('recipient:4a035130d91a715dc2ebfc364e7f1c31','0647a2cc6a4f8c92a1359ae060.mail',NULL,NULL);
CREATE TABLE notify_blobs (
	id VARCHAR(120) NOT NULL, 
	check_at DOUBLE NOT NULL, 
	data TEXT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE notify_broadcasts (
	id VARCHAR(48) NOT NULL, 
	recipient VARCHAR(255) NOT NULL, 
	body TEXT NOT NULL, 
	sent_at DOUBLE NOT NULL, tenant VARCHAR(100), 
	PRIMARY KEY (id)
);
CREATE TABLE notify_cancellations (
	id VARCHAR(26) NOT NULL, 
	subject VARCHAR(32) NOT NULL, 
	tenant VARCHAR(100), 
	cancelled_at DOUBLE NOT NULL, 
	check_at DOUBLE NOT NULL, 
	clear_since DOUBLE, 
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
	updated_at DATETIME NOT NULL, provider VARCHAR(64), tenant VARCHAR(100), 
	PRIMARY KEY (id)
);
CREATE TABLE notify_devices (
	id VARCHAR(32) NOT NULL, 
	recipient VARCHAR(255) NOT NULL, 
	platform VARCHAR(16) NOT NULL, 
	token TEXT NOT NULL, 
	p256dh VARCHAR(100) NOT NULL, 
	auth VARCHAR(32) NOT NULL, 
	registered_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE notify_digest_items (
	id VARCHAR(200) NOT NULL, 
	recipient VARCHAR(255), 
	envelope TEXT NOT NULL, 
	failed_job VARCHAR(100), 
	orphaned_at DOUBLE, blob_owner VARCHAR(100), 
	PRIMARY KEY (id)
);
CREATE TABLE notify_digests (
	id VARCHAR(32) NOT NULL, 
	recipient VARCHAR(255), 
	job_id VARCHAR(100) NOT NULL, 
	size INTEGER NOT NULL, 
	weight INTEGER NOT NULL, 
	due_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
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
	erase_at DOUBLE, tenant VARCHAR(100), 
	PRIMARY KEY (id)
);
INSERT INTO "notify_failed_jobs" VALUES('0647a2cc6977c45daa520fe1068dde8a','default','jobs','default',0,'tests.store.released.django_project:divide',NULL,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.0020266,"policy":{"tries":1},"body":{"args":[1],"kwargs":{"by":0},"backend":"default","queue_name":"default","priority":0,"run_after":null}}','{"attempts":1,"exceptions":1,"errors":[{"at":1767614400.0160265,"message":"ZeroDivisionError: division by zero"}],"first_due":1767614400.0021904}','ZeroDivisionError: division by zero','955c144a40b029f1beb470545b700fff','Traceback (most recent call last):
  File "notify/jobs/execution/executors.py", line 167, in run
    await self.stoppable(job(attempt, self))
  File "notify/jobs/execution/executors.py", line 236, in stoppable
    return await awaitable
           ^^^^^^^^^^^^^^^
  File "notify/integrations/django/tasks.py", line 172, in run
    await (steps(executor) if is_async else executor.on_one_thread(steps))
  File "notify/jobs/execution/executors.py", line 223, in on_one_thread
    return await self.in_thread(lambda: finished(steps(WorkerExecutor(self._attempt, self._worker_loop, "thread"))))
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/execution/executors.py", line 203, in in_thread
    return await self._at("thread", threads.run(self._shared_context().run, self._surrounded, function, args))
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/execution/executors.py", line 295, in _at
    return await step
           ^^^^^^^^^^
  File "notify/_util/threads.py", line 61, in _call
    result = function(*args)
             ^^^^^^^^^^^^^^^
  File "notify/jobs/execution/executors.py", line 283, in _surrounded
    return function(*args)
           ^^^^^^^^^^^^^^^
  File "notify/jobs/execution/executors.py", line 223, in <lambda>
    return await self.in_thread(lambda: finished(steps(WorkerExecutor(self._attempt, self._worker_loop, "thread"))))
                                        ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/execution/executors.py", line 403, in finished
    coroutine.send(None)
  File "notify/integrations/django/tasks.py", line 179, in _run
    value = await executor.call(partial(task.acall if is_async else task.call, *args, **shown.kwargs))
            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/execution/executors.py", line 74, in call
    return await self._call(function, *args)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/execution/executors.py", line 77, in _call
    result = function(*args) if is_async(function) else await self.in_thread(function, *args)
                                                        ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "notify/jobs/execution/executors.py", line 191, in in_thread
    return function(*args)
           ^^^^^^^^^^^^^^^
  File "lib/python3.11/site-packages/django_tasks/base.py", line 165, in call
    return self.func(*args, **kwargs)
           ^^^^^^^^^^^^^^^^^^^^^^^^^^
  File "tests/store/released/django_project.py", line 36, in divide
    return number / by
           ~~~~~~~^~~~
ZeroDivisionError: division by zero
',NULL,'2026-01-05 12:00:00.020139',NULL,NULL);
CREATE TABLE notify_feeds (
	recipient VARCHAR(255) NOT NULL, 
	position BIGINT NOT NULL, 
	PRIMARY KEY (recipient)
);
CREATE TABLE notify_forgotten (
	digest VARCHAR(32) NOT NULL, 
	deleted_at DOUBLE NOT NULL, 
	erased_at DOUBLE NOT NULL, 
	recipient VARCHAR(255), expires_at DOUBLE, 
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
CREATE TABLE notify_inbox (
	recipient VARCHAR(255) NOT NULL, 
	id VARCHAR(40) NOT NULL, 
	type VARCHAR(255) NOT NULL, 
	data TEXT NOT NULL, 
	created_at DATETIME NOT NULL, 
	read_at DATETIME, 
	unread SMALLINT NOT NULL, tenant VARCHAR(100), category VARCHAR(100), seen_at DATETIME, archived_at DATETIME, 
	PRIMARY KEY (recipient, id)
);
CREATE TABLE notify_jobs (
	id VARCHAR(100) NOT NULL, 
	line VARCHAR(200) NOT NULL, 
	due_at DOUBLE NOT NULL, 
	leased_until DOUBLE NOT NULL, 
	token VARCHAR(64), 
	crashes INTEGER NOT NULL, 
	leg BIGINT NOT NULL, 
	envelope TEXT NOT NULL, 
	history TEXT, recipient VARCHAR(255), 
	PRIMARY KEY (id)
);
INSERT INTO "notify_jobs" VALUES('0647a2cc6a23b954cd269a2cb8a8ce99','default:jobs:32490',1.76761440004625630379e+09,0.0,NULL,0,0,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.0460591,"policy":{"tries":1},"body":{"args":[8],"kwargs":{"by":2},"backend":"default","queue_name":"default","priority":10,"run_after":null}}',NULL,NULL);
INSERT INTO "notify_jobs" VALUES('0647a2cc6a272554c96b448cde43cfe7','default:jobs:0',1767618000.0,0.0,NULL,0,0,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.0469167,"policy":{"tries":1},"body":{"args":[10],"kwargs":{"by":2},"backend":"default","queue_name":"default","priority":0,"run_after":1767618000.0}}',NULL,NULL);
INSERT INTO "notify_jobs" VALUES('0647a2cc6a4f8c92a1359ae060.mail','default:mail:0',1767614400.12329,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"notify.integrations.django.mail:DjangoMail","created_at":1767614400.0572283,"policy":{"encrypted":true},"body":"gAAAAABrOKoApY3TAzTfZPFY65DEzKcZ8h1baRzIWnnTwO6OYakzkUWld59BK535XMPHTRA3KATKx8m0mF2qLIxoAZhoSjxTtwGiJue_70mBpLJSlmVm686VmPquXfMKJc9Zulk_WCBhrvTF8Bsx0fYlwfS_jn5mbb25IpFdFSZvCyAwf2cVapJB2UOoI1j2otpWHp81w8Vd8ES2ooQvkcZk0ECA9qNgDZyp5ufZhbmXmmHBxrAN9xQ9sus3fKpk7yeKKzheA0OYeF6s_zEZs-nNhrckltcvDqqYHOguo4U6Cd9Ee7CYpsJRJpJhnTG7dfVkAirbXT_uQoXQ4LAGWPsImZTjLagn3CKXbavnn1uZagJA3VlZan1W5ptv71slvgINulNZeU-za_9vIvRAWKyoGcV5amfRe4ihhAi4_Wyi7BLvF9Qpo1Vlv3ld_pG2rlUqiLcJxxArfqYtSq0eeJ4E_rgaTSlKbHOe0MKTbfz-HcURoaAGps0SrXLQVfk9Ks_N_Q_z149Yi40vcGzmLK09HOZ-KJ07sOgAxE2sO3eTTnEqSvEb03dlXBijs9_J54H-VmssxrFl-rZIosQG4AXC9ZOTXu1uB0Jar9F2-ZwW0lkuYZKoOu3-f0UHymkZZBJBkr-MFwuMkhBO5VvRsc3hwrk77xQ9tWgyXitu2dn_xID72mVWg5yqaTSwtD95xNgCXd4pvQ7ATRdU0T0UxLXK2BgMbcurOXFecFMDxTkuwrco7vVMLSkvbsqo1BLmGUzjHl-qYNgf9J59XYe46RxpPJ9uColu4N9YTKjvGWvOhGQt9Xh6nqLWhZCwffGQsz314bEo_WyH_a9uJWxmpj8jzefsC4sVPek12XPbCCyRVISD6FnotMI7IxEj8agjlT5UjaZ_HcZPGH3bOdLlXG4k-hBrnLWlqJ19Qb3buBUDqT5-UUomQzEScJoLyu7o8eZ8rb8y3F86r3xvHx71lbo_rPwUhBLFQ6o_fx17e5id8llfiItk1lnMUwkrw4APXC-TkTm-S_dJ7xqyUKPsXIaDmbty25He6ltokVUdNvwKr4qh7ple3VPEOQXNV4dvoafFjnL2_iEyrv65n4HDTHu8AeGARTWBSUgNVgNhiz3u7ZMBDg4uIy2QIppOkuarnSQuJcbBoBeEu6svxsYuADO24B715k92cu36f6M-gvUCLJxEWrYLsbf_paxcbb6kP-EqDWTKoGEJgbH3AJKUDaL7NxnLLiFTNXte-xve_TxLy5vbm6YZpvAr-OyD4LnmioVa1rA_TEYzseSpPOtb1ZODvFtAManUKEnBg5WSrMxVFmWahD25JGwc5QJkXTQBhG0JT-6IK5vDkHnqkugcN3UVLVrdTMZEhdQY75RNky6UKmMC2TvNwBXQxFvoScCkAxcRSRQjJSSOm1I5U9eiXMoSq3I4AZbrME-38jxNeYdrmKu9xQzdca_6DNA4swKJ7ntF7HSccnIkxbnDb1i_VJ1LTOO4A_BCKyjPoldGqI1rMgJapG5iyWqgVMoxLpvNOm8XtWatohL2mJqweTRgYRaQh1TfqKZToAXKqifpEJoLqPoylqFQ6adsZDZwVAMLy6ZG1CoH2LijF03mmdgu5JtSxX4JExGUQBctMlixxbG6mmRMQQsvB-dVBvkyMibxsyBEqw335atD2PcAMX9br2hqyjfqZuNpFnK9-T1dUCKsJ6rE-l1wkrDAdkXJJxVcYMcsgQuLWm9zu7cPdOwk3UpmeOwjnLwRESoHwRVNmEEItcE2F0QQaxJOXlLvYrZW-sq1P7ADD9l1IXucoN4WptmnBtmM9Ia3JjIsMSDuY4e3SF_Uo2tsLlbGU1liP-E0Ubl5NIJQR0POVKuffoEWxaAS4R92-fPJt2Gk0UEyEKk3BE7DsMVqQOcIe9ggFJkl5z7iRrLAlA9SLQ78IOB_3JuK5aO9qmEmaR2FBPZpgq0JPE3ERcoqE4an4Ym8hIS4cmrl3MvEcRzlDjacOPw4SbtVk-sos-4-HFc5LMdPCThShgeyroeueroghgKyhfU4W59AQK-LYtDWNCELlrV4q_5Hb-2Te5m6mgEGzEeompRVNbqM0h2Uw9JYu1jqkKlWFjI9HHkmkTaf4TBRjODoSfYTUeZ9fTK89RVRL41xOZyRjdCFO8it-sCsxZnI8v3DZITGa99qARpZ_tQHqyxI1GWO1jWzjDOvfKhzw7v48y0jsQtGi3lABjfVdywv8JePmMcfG747TpZr_zUcU51r9L7KE2QZtRwvS-PucWH66YOlw6TI4e4VZ6Wlbp62EmsLIkyJzoz7TO8rHDzVQKTz3_NKv4fb2bp95Gm5THc2iljny7N6TQdKOt6feiST-_4KktMyOjpz_eMjuKghApdcN8tip2UxgLSB8kw72BscijcpAdC5U_hW1l8MhlPXUGZ8uyc9CUcHjmqL3-PO100NKcTLrvXWujiXjPG1jXNQCLrLolQq1v0MBrmvrigSd9GQCLs7pArUP5PvBoaVpO9dYPW4ecWlMeIBRlWnDQQD-T95KIi4nbHRf3o9eDEkl5DJoa_9f2y3bqpWtZWKhDeuUChsCoV1WyYiF6MBKLQYcsClMzP0i69XCs5hdrzQfdvhaB5ScV87jjMr6o0kYLaEQh62qU33LN3P8eTM1yszTnwi7zRbkhIlaroD7c8jcGKWoKTDTH-pxVV0Y85D3u5WtpyKFOEAiekNqeLNP5wKeqnwnh29LXIpanJzYyFwbs8oi777rl3aMkhldSk4G5F97GtOcrC9EBr1sMPSoPnIjadhb8ccbI2cHsVc9oFXxSN5IFbCuPV74Tl94W_owcfHT1PzGvmRdgorZXmX_RP3eiJISAyoGgcz7ffcKvPL0G5LE3Lx_0vqnMRTGbdFHlaKwCS00VKZBKXqXDuGN04kEEg0klTK773fqqO3bBkPK3LKoX14IkWavnB3yP3I3DRe-a3HT7XbipLkLFTVDFhitiEU2Sd3eXPzga4scMkFgYiopOkY2NbUL6mlVZMLA6VZQAMVNSnjKh85v1U9yMc6s2ncN3QQtESAK6M6eai7cCJkZfew7jThPChjNcy3ynJ7faZcKGX0vhaYkje_PQdGMSvFW2WrrXXYY7wlCApDp3cOPGCyH6_F1hLTmXZ3OFjj2nJHSDuy7x1bc371clh_Hhe3TmYtpVwDo8lsP2ZCYmK8d-h--MiKxi3ylyEnx_xqmCtGY5lDeSmog8yTbjQyp_nBEfXaTa0gv190-W1KZcQaJOY6biXRCanpq4tkG-wzb1IHvI5P1jeDcPrv_FpwL5GEPXmc_nmhOOaSmf4u3onUBGlWqvNUIuShiYTqJ3TJP4MXHdfOPPIzbImkutuyyDT3bxtvQsUlPVw=","recipient":"recipient:df6ef24af6ce8e513bdf636160bce6b8","details":{"channel":"mail","snapshot":true,"locale":"en_US","addressees":["recipient:4a035130d91a715dc2ebfc364e7f1c31"]}}',NULL,'recipient:df6ef24af6ce8e513bdf636160bce6b8');
CREATE TABLE notify_keys (
	name VARCHAR(255) NOT NULL, 
	owner VARCHAR(170) NOT NULL, 
	expires_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE notify_parts (
	id VARCHAR(255) NOT NULL, 
	delivery_id VARCHAR(100), 
	context TEXT, 
	state VARCHAR(16), 
	reason TEXT, 
	is_dead SMALLINT, 
	noted_at DOUBLE NOT NULL, 
	erase_at DOUBLE, reports TEXT, 
	PRIMARY KEY (id)
);
CREATE TABLE notify_preferences (
	recipient VARCHAR(255) NOT NULL, 
	choices TEXT NOT NULL, 
	PRIMARY KEY (recipient)
);
CREATE TABLE notify_provider_totals (
	id VARCHAR(130) NOT NULL, 
	accepted BIGINT NOT NULL, 
	refused BIGINT NOT NULL, 
	delivered BIGINT NOT NULL, 
	bounced BIGINT NOT NULL, 
	complained BIGINT NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE notify_providers (
	id VARCHAR(32) NOT NULL, 
	tenant VARCHAR(100), 
	state TEXT NOT NULL, 
	updated_at DOUBLE NOT NULL, 
	PRIMARY KEY (id)
);
CREATE TABLE notify_rates (
	name VARCHAR(255) NOT NULL, 
	state TEXT NOT NULL, 
	expires_at DOUBLE NOT NULL, recipient VARCHAR(255), 
	PRIMARY KEY (name)
);
CREATE TABLE notify_results (
	id VARCHAR(100) NOT NULL, 
	tenant VARCHAR(100), 
	envelope TEXT NOT NULL, 
	attempts TEXT NOT NULL, 
	finished_at DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "notify_results" VALUES('0647a2cc6970894e7653778685b4270c',NULL,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.0003169,"policy":{"tries":1},"body":{"args":[6],"kwargs":{"by":2},"backend":"default","queue_name":"default","priority":0,"run_after":null}}','{"workers":["7d8274fe76e5bf9b"],"started_at":1767614400.0129585,"last_started_at":1767614400.0129585,"token":"7d8274fe76e5bf9b-0","value":"3.0"}',1.76761440002164840698e+09);
INSERT INTO "notify_results" VALUES('0647a2cc6977c45daa520fe1068dde8a',NULL,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.0020266,"policy":{"tries":1},"body":{"args":[1],"kwargs":{"by":0},"backend":"default","queue_name":"default","priority":0,"run_after":null}}','{"workers":["7d8274fe76e5bf9b"],"started_at":1767614400.0149038,"last_started_at":1767614400.0149038,"token":"7d8274fe76e5bf9b-0","errors":[["builtins.ZeroDivisionError","Traceback (most recent call last):\n  File \"notify/jobs/execution/executors.py\", line 167, in run\n    await self.stoppable(job(attempt, self))\n  File \"notify/jobs/execution/executors.py\", line 236, in stoppable\n    return await awaitable\n           ^^^^^^^^^^^^^^^\n  File \"notify/integrations/django/tasks.py\", line 172, in run\n    await (steps(executor) if is_async else executor.on_one_thread(steps))\n  File \"notify/jobs/execution/executors.py\", line 223, in on_one_thread\n    return await self.in_thread(lambda: finished(steps(WorkerExecutor(self._attempt, self._worker_loop, \"thread\"))))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 203, in in_thread\n    return await self._at(\"thread\", threads.run(self._shared_context().run, self._surrounded, function, args))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 295, in _at\n    return await step\n           ^^^^^^^^^^\n  File \"notify/_util/threads.py\", line 61, in _call\n    result = function(*args)\n             ^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 283, in _surrounded\n    return function(*args)\n           ^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 223, in <lambda>\n    return await self.in_thread(lambda: finished(steps(WorkerExecutor(self._attempt, self._worker_loop, \"thread\"))))\n                                        ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 403, in finished\n    coroutine.send(None)\n  File \"notify/integrations/django/tasks.py\", line 179, in _run\n    value = await executor.call(partial(task.acall if is_async else task.call, *args, **shown.kwargs))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 74, in call\n    return await self._call(function, *args)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 77, in _call\n    result = function(*args) if is_async(function) else await self.in_thread(function, *args)\n                                                        ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 191, in in_thread\n    return function(*args)\n           ^^^^^^^^^^^^^^^\n  File \"lib/python3.11/site-packages/django_tasks/base.py\", line 165, in call\n    return self.func(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"tests/store/released/django_project.py\", line 36, in divide\n    return number / by\n           ~~~~~~~^~~~\nZeroDivisionError: division by zero\n"]]}',1.76761440002164840698e+09);
INSERT INTO "notify_results" VALUES('0647a2cc6a23b954cd269a2cb8a8ce99',NULL,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.0460591,"policy":{"tries":1},"body":{"args":[8],"kwargs":{"by":2},"backend":"default","queue_name":"default","priority":10,"run_after":null}}','{}',NULL);
INSERT INTO "notify_results" VALUES('0647a2cc6a272554c96b448cde43cfe7',NULL,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.0469167,"policy":{"tries":1},"body":{"args":[10],"kwargs":{"by":2},"backend":"default","queue_name":"default","priority":0,"run_after":1767618000.0}}','{}',NULL);
CREATE TABLE notify_schema_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT notify_schema_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "notify_schema_version" VALUES('0002');
CREATE TABLE notify_steps (
	chain_id VARCHAR(32) NOT NULL, 
	position INTEGER NOT NULL, 
	"plan" TEXT NOT NULL, 
	PRIMARY KEY (chain_id, position)
);
CREATE TABLE notify_subscriptions (
	tenant VARCHAR(100) NOT NULL, 
	topic VARCHAR(255) NOT NULL, 
	recipient VARCHAR(255) NOT NULL, 
	ended_at DOUBLE NOT NULL, 
	started_at DOUBLE NOT NULL, 
	saved_at DOUBLE NOT NULL, 
	payload TEXT NOT NULL, 
	PRIMARY KEY (tenant, topic, recipient, ended_at)
);
CREATE TABLE notify_suppressions (
	id VARCHAR(400) NOT NULL, 
	reason TEXT NOT NULL, 
	delivery_id VARCHAR(100), 
	created_at DATETIME NOT NULL, address_id VARCHAR(400), tenant VARCHAR(100), 
	PRIMARY KEY (id)
);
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
INSERT INTO "notify_totals" VALUES('0000:00000000000:default:jobs',1,0,1,0,2.23915576934814453125e-02,9.48046000121394172311e-03);
INSERT INTO "notify_totals" VALUES('0060:01767614400:default:jobs',1,0,1,0,2.23915576934814453125e-02,9.48046000121394172311e-03);
INSERT INTO "notify_totals" VALUES('3600:01767614400:default:jobs',1,0,1,0,2.23915576934814453125e-02,9.48046000121394172311e-03);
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
CREATE INDEX notify_jobs_recipient ON notify_jobs (recipient) WHERE recipient IS NOT NULL;
CREATE INDEX notify_forgotten_expiry ON notify_forgotten (expires_at);
CREATE TRIGGER notify_keys_share_insert AFTER insert ON notify_keys WHEN NEW.name GLOB 'deleted:*' BEGIN
        INSERT INTO notify_forgotten (digest, deleted_at, erased_at, expires_at)
        VALUES (substr(NEW.name, 9), CAST(NEW.owner AS REAL), 0, NEW.expires_at)
        ON CONFLICT (digest) DO UPDATE SET deleted_at = excluded.deleted_at, expires_at = excluded.expires_at
        WHERE excluded.expires_at > expires_at; END;
CREATE TRIGGER notify_keys_share_update AFTER update ON notify_keys WHEN NEW.name GLOB 'deleted:*' BEGIN
        INSERT INTO notify_forgotten (digest, deleted_at, erased_at, expires_at)
        VALUES (substr(NEW.name, 9), CAST(NEW.owner AS REAL), 0, NEW.expires_at)
        ON CONFLICT (digest) DO UPDATE SET deleted_at = excluded.deleted_at, expires_at = excluded.expires_at
        WHERE excluded.expires_at > expires_at; END;
CREATE TRIGGER notify_forgotten_share_insert AFTER insert ON notify_forgotten WHEN NEW.expires_at IS NOT NULL BEGIN
        INSERT INTO notify_keys VALUES ('deleted:' || NEW.digest, printf('%!.17g', NEW.deleted_at), NEW.expires_at)
        ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at
        WHERE excluded.expires_at > expires_at; END;
CREATE TRIGGER notify_forgotten_share_update AFTER update ON notify_forgotten WHEN NEW.expires_at IS NOT NULL BEGIN
        INSERT INTO notify_keys VALUES ('deleted:' || NEW.digest, printf('%!.17g', NEW.deleted_at), NEW.expires_at)
        ON CONFLICT (name) DO UPDATE SET owner = excluded.owner, expires_at = excluded.expires_at
        WHERE excluded.expires_at > expires_at; END;
CREATE INDEX notify_blobs_check ON notify_blobs (check_at);
CREATE INDEX notify_digest_items_blobs ON notify_digest_items (blob_owner) WHERE blob_owner IS NOT NULL;
CREATE INDEX notify_subscriptions_recipient ON notify_subscriptions (recipient);
CREATE INDEX notify_subscriptions_ended ON notify_subscriptions (ended_at) WHERE ended_at > 0;
CREATE INDEX notify_cancellations_subject ON notify_cancellations (subject, cancelled_at);
CREATE INDEX notify_cancellations_check ON notify_cancellations (check_at);
CREATE INDEX notify_rates_recipient ON notify_rates (recipient);
CREATE INDEX notify_suppressions_address ON notify_suppressions (address_id);
CREATE INDEX notify_deliveries_tenant ON notify_deliveries (tenant, id) WHERE tenant IS NOT NULL;
CREATE INDEX notify_failed_jobs_tenant ON notify_failed_jobs (tenant, failed_at) WHERE tenant IS NOT NULL;
CREATE INDEX notify_inbox_tenant ON notify_inbox (tenant) WHERE tenant IS NOT NULL;
CREATE INDEX notify_inbox_unread ON notify_inbox (recipient, unread, created_at, id, seen_at);
CREATE INDEX notify_inbox_time ON notify_inbox (created_at);
CREATE INDEX notify_devices_recipient ON notify_devices (recipient);
CREATE INDEX notify_results_tenant ON notify_results (tenant) WHERE tenant IS NOT NULL;
CREATE INDEX notify_results_finished ON notify_results (finished_at);
CREATE INDEX notify_addresses_delivery ON notify_addresses (delivery_id);
COMMIT;

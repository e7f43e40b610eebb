BEGIN TRANSACTION;
CREATE TABLE notify_addresses (
	addressee VARCHAR(48) NOT NULL, 
	delivery_id VARCHAR(100) NOT NULL, 
	address VARCHAR(255), 
	tenant VARCHAR(100), 
	PRIMARY KEY (addressee, delivery_id)
);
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
INSERT INTO "notify_failed_jobs" VALUES('0647a2cc69b704f32e8511a651851e96','default','jobs','default',0,'tests.store.released.django_project:divide',NULL,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.0182505,"policy":{"tries":1},"body":{"args":[1],"kwargs":{"by":0},"backend":"default","queue_name":"default","priority":0,"run_after":null}}','{"attempts":1,"exceptions":1,"errors":[{"at":1767614400.1227844,"message":"ZeroDivisionError: division by zero"}],"first_due":1767614400.0185676}','ZeroDivisionError: division by zero','955c144a40b029f1beb470545b700fff','Traceback (most recent call last):
  File "notify/jobs/execution/executors.py", line 167, in run
    await self.stoppable(job(attempt, self))
  File "notify/jobs/execution/executors.py", line 236, in stoppable
    return await awaitable
           ^^^^^^^^^^^^^^^
  File "notify/integrations/django/tasks.py", line 162, in run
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
  File "notify/integrations/django/tasks.py", line 169, in _run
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
',NULL,'2026-01-05 12:00:00.157737',NULL,NULL);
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
INSERT INTO "notify_jobs" VALUES('0647a2cc72d13e5d0144018adb589e9a','default:jobs:32490',1.76761440061532568932e+09,0.0,NULL,0,0,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.6147945,"policy":{"tries":1},"body":{"args":[8],"kwargs":{"by":2},"backend":"default","queue_name":"default","priority":10,"run_after":null}}',NULL,NULL);
INSERT INTO "notify_jobs" VALUES('0647a2cc73b4568daa5aa4aadd774cd3','default:jobs:0',1767618000.0,0.0,NULL,0,0,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.6729212,"policy":{"tries":1},"body":{"args":[10],"kwargs":{"by":2},"backend":"default","queue_name":"default","priority":0,"run_after":1767618000.0}}',NULL,NULL);
INSERT INTO "notify_jobs" VALUES('0647a2cc7674b3169b97dcb0d0.mail','default:mail:0',1.76761440246185183525e+09,0.0,NULL,0,0,'{"v":1,"kind":"delivery","name":"notify.integrations.django.mail:DjangoMail","created_at":1767614400.8531706,"policy":{"encrypted":true},"body":"gAAAAABrOImNOxyCYLjDVzrezRitJTa020Q3XbcgfkZ76Rg-IJYWjF2-hhqAT-QQBEaB2Qy-hxagPT6l_yhIGZLdCeJ9X8XgA4hYvxSNFvIesgm7ua_3MeUORp3zUj9Et-Sj0qqWMCfpXRYdrV_jxlcYQH_Z5aruX-6dCCw8Qxt8bzdWsVhvsKj4VGmJmHfp4o4dNRnNkO8Y1cO_EBEzoG-HVu_vnReP9KrcGzdUwpkX6BPclDHCCLpvyJCgexk02VekBQ6P0ymZ-3CWtKIxBGGDjW-2mtkJL1I0VxDgQmvIlxa0vKDAkZ2qFFCFyWErkrLA_P-fzvumeywIdbSHx62GUiVk1QbFsVSiohONQ-P8Q_Xa8ahRgGFXz50s9QrUmw5K0QDpqQOhnSCmrqHCoKfGX0UQRULhtSD0PqGkmFEIzzbrijjrENGcwBNTgXFyvjojAK0HrKqnBqH_Cvto3NAysQrtHCSKgt50RFVO8hny3uOShLp3VREEBcHmJjFh5pPgNYAmX8h2Vfy_ZEvPdR7ME7pOPx256CjiJiBqiDijL3Ah5JnhJfTFxS6rMyLtK5Kbn1-AfJZk9FVIzd77AVrCoOxwqFwmRVokTtDaUNFtqKYyHtjq14CKeJbj6PSHRY6fqEoslf_VeRArmMuuOQHhtIDrDjFvFJQmhh9RfNS4o2h3oXX5DL1RIHE6O517xpY59pTa9RTnG8bacAdB8KJPeOM-WygtRaZFuIVRKXxTplrdFz_VOoCCMSmkZFrgmx7yW-zKD9h_swmsU6dp_QjqvqTlQk9AFyN_O29xUcsgz7BOeEvA7Pcd0_46_Aep3Gx9IedrsoeECjCcwJ9iRVNhw3mWKS1BETVhIcaq4_2Akw0bqgieXCcrEronFJl6w9eitVOlDmv652WVkf--iJ97a_mVL2W7ieD8L67Zlifg78jwERCMT296_XfxccVLn18NNu_6ybARtKvCm4gvIV22Xy0ghPJtYKqCXKYn9-Nym7zrMzlnSCibsk93hyCa3eZ_eiht6ktm8xIQVVb8kgiHzUPuchrFsBlFEzeBBWl2z4oakNIqhh9UYs-uZ0VKv4X_Q24cgKJ4ZRzKM94zO7jq6VVICtqRwH6fXzkeUZ3sJMLBG6pTIHXuA6SszL_7UzFE17dR9t-YnDijbY-p-iQJp_b_qMq3mS_1lGY9Soyxcb99qrz2C8LAyOPTYVb4PEUsJYB4XTSkPqyxAYA9tOZasRMMSaGzDZXuLC8LhS1eidLY0LfbNO6TO0qLm197w4eub6TCjTj0i2vNKnzpCBd-yDhMl9vk-4CDQV7rHDUtsQLEY3wQPeQksA9LKn5qwnrv_sLG6AZgQUHd7jb_WNLjWzTikgtEMzEAInBgX9xIJy3wvf11i2NqLPFllKBzYjQnWbF9Zx2T3LqsBzWuijbsBJ9QRbubJiBiUXBCbBvHUcpuk-wAiFtTG4BrIbaCNKq3km8S5dKhqWq-qFsVO82np_hxX-u7VCT7qD-z6D2XCxl-R6y5UHcHgaSZd0Iu61cbFgmRLIxgHMkN10f0_vpWC1I_o6H9z69eN0fgnrcBv-aU6YLNSyXIQnurtxYWk3YniKHL1zYVbv0HmFu4g03SuUur2BSqGAfaFBheX5_aj4wn6BtaLy-pID_wJPluTQ7W8RDMb16K0AsoMiwsxXqSlZ3N772hg1lNKJ7LscIWVSnQ7nu0S0LgP9zAw3n0KMMxruCtBNdDIDxYJn7jsCZAQIersFyfd0YMQFljEmZdGj7oWVaTiID8TiQN8t4skUAuNg97B_9XKWPVm-_phRPKlYIFf4_VrvEUmgcb2V2C1cEVxWm7ktmVGw6UhzyehtO5uHPQysDvUqNvFrRhDKLK4qIGa6eQSbJcCeXzNzWFwgcu-Vaur66gHW6pEgryvGnCoV6EoHB0ghufUcqqgZYJQ-Z4g2KFOgjLfNn5G-0Q4LcatnKSM22yMyNYm82LRznTvtBEY9wGtxiQ3FctwE5f-cEOl6xCyPM0nR9g36X7Y8A5t4AT7MJVWoe62TEsfm0Ctq2edPXVK5LuHlrUxfJO5BpukfPPInwWyaQe4212_8j_N56akPzvtqqu7K-upE6MEXeIouZriaG36tPz-nhBPNArgBKP4y_wtzyD9aou3gE2FbJzIKq2Vl09R-KStYBUSnc4HS-7x_s1q62kLJhE6GRr0gXUHnEKtieSIpegkG2pUUwvzP9tPe4gHXgnnUih07UymS3C5nXKTZfWxYLq__XNlxwV8-a9x7si9dDyieU_0Q2kZSd92SS1HuuoXwuJinbHTY0DA8YeTFZ66_38DQGdhxBFb0flBW65SJczESO817KGJcfrqwgBdF-Wgszo5JEIzw7W_pU5UakH0otQLoVstf0VPqiauFpvjcHven76qcXvBcFoUMbtI5Dy-2xez3Qlrb0sksJ_ZpTOixCOdVzoADtNvCccXhW5jSyytJvEchg7Kp5KdAMBK6TUAL5-py29TJ5dEDubclPN29U-vuhm85-XxTX403MLhUh2BKX6_YD06TYdDGbaGwaKbXrMxmCsZSJI2_IfkSMSyFc41cMQkfQynmLzZ1C8hoQAJ8YSywNnmWMdAy1SFPvuH_9IkPEcdEeX7h0xpyMS0-f3nAOKRW1FiS9G_SAeT2e1bpy3awHUHvCMIUbXoz6290O0pK8v8h4YXu-rtr6vSzvXw5Go33u0gclpshP9I8uBJDRdZN-NC2VcUfN12ZZ7i4gK-_HD2HUnHC9pBw-eysuaCCurZl4mWZPoAHRAbchWNPxrxhXwobcChG7qX4JZpqysAR4PA9t_k47SnvCZ1wgc6Eq29egWi4QjsuEukAhcYV1forR0mkbXoo5_BGMbS-xhy3KFI2KYUoL6YZdfkdos5RoaHLnsPytl_bsME2G-LTSIghqbn9udJ0rvji6zjyntczjTkG-m_Bm1dGFpasAYUDk0hFk1cIXtMqO99xpM8TZPNTR-W2Cl7s4c44YjjldEFGjrDRC9DPcGHErnUAkpl1lX7SyID336xdmi5Li9ketIrKDrdp92Q6AlFJrDcJgns505tZVMLwtXoytT92O7R6v2Ilcbl8AE_m52lqlO1UzZtpRVGgBbEXFc6k-oSUBg8fF0IFhEYF7Pj8l4DBpEs4Gv53MZn1D9m5Cdftuo5COVtL8BmlbFrB4n9HNO3Z-vc1V3K5so2sniZH2jH911anB9xbv0TX7j1ZhOoYpAZP4A3DTGzGgJ1a29GfFpsUQ4jrZiolodHxqftxVmF-j7q0zTSUfHhhfxxwIgEhAbQGEG1LgGcQytapcTcLX-FjAjPbUdRZr_0zfnchyn16ussFU729rcrKfWyUzAYFaW0bj_SevEL7w=","recipient":"recipient:df6ef24af6ce8e513bdf636160bce6b8","details":{"channel":"mail","snapshot":true,"locale":"en_US"}}',NULL,'recipient:df6ef24af6ce8e513bdf636160bce6b8');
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
INSERT INTO "notify_results" VALUES('0647a2cc6970a88c2a53d2c539fd7ba4',NULL,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.0006547,"policy":{"tries":1},"body":{"args":[6],"kwargs":{"by":2},"backend":"default","queue_name":"default","priority":0,"run_after":null}}','{"workers":["5c6880ef93cf255e"],"started_at":1767614400.0960102,"last_started_at":1767614400.0960102,"token":"5c6880ef93cf255e-0","value":"3.0"}',1.76761440013990855217e+09);
INSERT INTO "notify_results" VALUES('0647a2cc69b704f32e8511a651851e96',NULL,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.0182505,"policy":{"tries":1},"body":{"args":[1],"kwargs":{"by":0},"backend":"default","queue_name":"default","priority":0,"run_after":null}}','{"workers":["5c6880ef93cf255e"],"started_at":1767614400.0992124,"last_started_at":1767614400.0992124,"token":"5c6880ef93cf255e-0","errors":[["builtins.ZeroDivisionError","Traceback (most recent call last):\n  File \"notify/jobs/execution/executors.py\", line 167, in run\n    await self.stoppable(job(attempt, self))\n  File \"notify/jobs/execution/executors.py\", line 236, in stoppable\n    return await awaitable\n           ^^^^^^^^^^^^^^^\n  File \"notify/integrations/django/tasks.py\", line 162, in run\n    await (steps(executor) if is_async else executor.on_one_thread(steps))\n  File \"notify/jobs/execution/executors.py\", line 223, in on_one_thread\n    return await self.in_thread(lambda: finished(steps(WorkerExecutor(self._attempt, self._worker_loop, \"thread\"))))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 203, in in_thread\n    return await self._at(\"thread\", threads.run(self._shared_context().run, self._surrounded, function, args))\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 295, in _at\n    return await step\n           ^^^^^^^^^^\n  File \"notify/_util/threads.py\", line 61, in _call\n    result = function(*args)\n             ^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 283, in _surrounded\n    return function(*args)\n           ^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 223, in <lambda>\n    return await self.in_thread(lambda: finished(steps(WorkerExecutor(self._attempt, self._worker_loop, \"thread\"))))\n                                        ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 403, in finished\n    coroutine.send(None)\n  File \"notify/integrations/django/tasks.py\", line 169, in _run\n    value = await executor.call(partial(task.acall if is_async else task.call, *args, **shown.kwargs))\n            ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 74, in call\n    return await self._call(function, *args)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 77, in _call\n    result = function(*args) if is_async(function) else await self.in_thread(function, *args)\n                                                        ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"notify/jobs/execution/executors.py\", line 191, in in_thread\n    return function(*args)\n           ^^^^^^^^^^^^^^^\n  File \"lib/python3.11/site-packages/django_tasks/base.py\", line 165, in call\n    return self.func(*args, **kwargs)\n           ^^^^^^^^^^^^^^^^^^^^^^^^^^\n  File \"tests/store/released/django_project.py\", line 36, in divide\n    return number / by\n           ~~~~~~~^~~~\nZeroDivisionError: division by zero\n"]]}',1.76761440017272210121e+09);
INSERT INTO "notify_results" VALUES('0647a2cc72d13e5d0144018adb589e9a',NULL,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.6147945,"policy":{"tries":1},"body":{"args":[8],"kwargs":{"by":2},"backend":"default","queue_name":"default","priority":10,"run_after":null}}','{}',NULL);
INSERT INTO "notify_results" VALUES('0647a2cc73b4568daa5aa4aadd774cd3',NULL,'{"v":1,"kind":"task","name":"tests.store.released.django_project:divide","created_at":1767614400.6729212,"policy":{"tries":1},"body":{"args":[10],"kwargs":{"by":2},"backend":"default","queue_name":"default","priority":0,"run_after":1767618000.0}}','{}',NULL);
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
INSERT INTO "notify_totals" VALUES('0000:00000000000:default:jobs',1,0,1,0,1.715641021728515625e-01,4.3123859999468550086e-02);
INSERT INTO "notify_totals" VALUES('0060:01767614400:default:jobs',1,0,1,0,1.715641021728515625e-01,4.3123859999468550086e-02);
INSERT INTO "notify_totals" VALUES('3600:01767614400:default:jobs',1,0,1,0,1.715641021728515625e-01,4.3123859999468550086e-02);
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

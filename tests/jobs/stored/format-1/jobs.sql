BEGIN TRANSACTION;
CREATE TABLE application_versions (
    version_id TEXT NOT NULL PRIMARY KEY,
    version_name TEXT NOT NULL UNIQUE,
    version_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL);
INSERT INTO "application_versions" VALUES('fbc54322-0e5f-4924-b3c2-a5316057b823','1',1798882244000,1798882244000,'labelfield');
CREATE TABLE dbos_migrations (version INTEGER NOT NULL PRIMARY KEY);
INSERT INTO "dbos_migrations" VALUES(142);
CREATE TABLE "durable_object_state" (
    "application_name" TEXT NOT NULL,
    "object_name" TEXT NOT NULL,
    "object_id" TEXT NOT NULL,
    "key" TEXT NOT NULL,
    "value" TEXT NOT NULL,
    "serialization" TEXT,
    "updated_at" INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY ("application_name", "object_name", "object_id", "key")
);
CREATE TABLE "external_objects" (
    "object_key" TEXT NOT NULL,
    "store_id" TEXT NOT NULL,
    "workflow_uuid" TEXT NOT NULL,
    "created_at" INTEGER NOT NULL,
    PRIMARY KEY ("store_id", "object_key")
);
CREATE TABLE notifications (
    message_uuid TEXT NOT NULL DEFAULT (hex(randomblob(16))) PRIMARY KEY,
    destination_uuid TEXT NOT NULL,
    topic TEXT,
    message TEXT NOT NULL,
    created_at_epoch_ms INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000), "serialization" TEXT DEFAULT NULL, "consumed" BOOLEAN NOT NULL DEFAULT FALSE, consumed_by_function_id INTEGER,
    FOREIGN KEY (destination_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE "operation_outputs" (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    function_name TEXT NOT NULL DEFAULT '',
    output TEXT,
    error TEXT,
    child_workflow_id TEXT,
    started_at_epoch_ms INTEGER,
    completed_at_epoch_ms INTEGER,
    serialization TEXT,
    application_name TEXT DEFAULT NULL,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    PRIMARY KEY (workflow_uuid, function_id)
);
INSERT INTO "operation_outputs" VALUES('f2709807104616238a806e37f45b0be2',1,'solve','{"state":"succeeded","result":"result-9a05feefd09af813","progress":{"iteration":1,"energy":13.0,"seconds":0.004065165999691089,"lower_bound":13.0,"method":"dp"}}',NULL,NULL,1798882244758,1798882244807,'portable_json','labelfield',1798882244000);
INSERT INTO "operation_outputs" VALUES('7f760051cab3a778e08f510dcc49b67e',1,'solve','{"state":"failed","error":{"status":500,"title":"Internal Server Error","code":"crashed","detail":"The job''s process was killed, most likely because the machine ran out of memory."}}',NULL,NULL,1798882244858,1798882245141,'portable_json','labelfield',1798882245000);
CREATE TABLE queues (
    queue_id TEXT PRIMARY KEY DEFAULT (hex(randomblob(16))),
    name TEXT NOT NULL UNIQUE,
    concurrency INTEGER,
    worker_concurrency INTEGER,
    rate_limit_max INTEGER,
    rate_limit_period_sec REAL,
    priority_enabled BOOLEAN NOT NULL DEFAULT FALSE,
    partition_queue BOOLEAN NOT NULL DEFAULT FALSE,
    polling_interval_sec REAL NOT NULL DEFAULT 1.0,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
, "application_name" TEXT DEFAULT NULL, "partition_concurrency" INTEGER DEFAULT NULL, "partition_worker_concurrency" INTEGER DEFAULT NULL, "partition_rate_limit_max" INTEGER DEFAULT NULL, "partition_rate_limit_period_sec" REAL DEFAULT NULL);
INSERT INTO "queues" VALUES('7485250478A41D467E51785928BC94D6','jobs',NULL,1,NULL,NULL,1,0,0.25,1798882242000,1798882242903,'labelfield',NULL,NULL,NULL,NULL);
CREATE TABLE streams (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    "offset" INTEGER NOT NULL, function_id INTEGER NOT NULL DEFAULT 0, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key, "offset"),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_events (
    workflow_uuid TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid) 
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_events_history (
    workflow_uuid TEXT NOT NULL,
    function_id INTEGER NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL, "serialization" TEXT DEFAULT NULL,
    PRIMARY KEY (workflow_uuid, function_id, key),
    FOREIGN KEY (workflow_uuid) REFERENCES workflow_status(workflow_uuid)
        ON UPDATE CASCADE ON DELETE CASCADE
);
CREATE TABLE workflow_input (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    inputs TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_input" VALUES('f2709807104616238a806e37f45b0be2','{"namedArgs":{},"positionalArgs":["f2709807104616238a806e37f45b0be2","f2709807104616238a806e37f45b0be2-1798882244724301134"]}',1798882244000);
INSERT INTO "workflow_input" VALUES('7f760051cab3a778e08f510dcc49b67e','{"namedArgs":{},"positionalArgs":["7f760051cab3a778e08f510dcc49b67e","7f760051cab3a778e08f510dcc49b67e-1798882244847310556"]}',1798882244000);
INSERT INTO "workflow_input" VALUES('6d274ffad4f87df503e95e8b7a462faa','{"namedArgs":{},"positionalArgs":["6d274ffad4f87df503e95e8b7a462faa","6d274ffad4f87df503e95e8b7a462faa-1798882245164584401"]}',1798882245000);
INSERT INTO "workflow_input" VALUES('c550b5a94570c6de5b952ed02ffa0408','{"namedArgs":{},"positionalArgs":["c550b5a94570c6de5b952ed02ffa0408","c550b5a94570c6de5b952ed02ffa0408-1798882245450611013"]}',1798882245000);
INSERT INTO "workflow_input" VALUES('779c835a3a2bb110986a9fd9af5d9657','{"namedArgs":{},"positionalArgs":["779c835a3a2bb110986a9fd9af5d9657","779c835a3a2bb110986a9fd9af5d9657-1798882245464264497"]}',1798882245000);
CREATE TABLE workflow_output (
    workflow_uuid TEXT NOT NULL PRIMARY KEY,
    output TEXT,
    error TEXT,
    retention_timestamp INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000)
);
INSERT INTO "workflow_output" VALUES('f2709807104616238a806e37f45b0be2','{"state":"succeeded","result":"result-9a05feefd09af813","progress":{"iteration":1,"energy":13.0,"seconds":0.004065165999691089,"lower_bound":13.0,"method":"dp"}}',NULL,1798882244000);
INSERT INTO "workflow_output" VALUES('7f760051cab3a778e08f510dcc49b67e','{"state":"failed","error":{"status":500,"title":"Internal Server Error","code":"crashed","detail":"The job''s process was killed, most likely because the machine ran out of memory."}}',NULL,1798882245000);
CREATE TABLE workflow_schedules (
    schedule_id TEXT PRIMARY KEY,
    schedule_name TEXT NOT NULL UNIQUE,
    workflow_name TEXT NOT NULL,
    workflow_class_name TEXT,
    schedule TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'ACTIVE',
    context TEXT NOT NULL
, "last_fired_at" TEXT DEFAULT NULL, "automatic_backfill" BOOLEAN NOT NULL DEFAULT FALSE, "cron_timezone" TEXT DEFAULT NULL, "queue_name" TEXT DEFAULT NULL, "application_name" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL, "queue_partition_key" TEXT DEFAULT NULL);
CREATE TABLE workflow_status (
    workflow_uuid TEXT PRIMARY KEY,
    status TEXT,
    name TEXT,
    authenticated_user TEXT,
    assumed_role TEXT,
    authenticated_roles TEXT,
    request TEXT,
    output TEXT,
    error TEXT,
    executor_id TEXT,
    created_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    updated_at INTEGER NOT NULL DEFAULT (strftime('%s','now') * 1000),
    application_version TEXT,
    application_id TEXT,
    class_name TEXT DEFAULT NULL,
    config_name TEXT DEFAULT NULL,
    recovery_attempts INTEGER DEFAULT 0,
    queue_name TEXT,
    workflow_timeout_ms INTEGER,
    workflow_deadline_epoch_ms INTEGER,
    inputs TEXT,
    started_at_epoch_ms INTEGER,
    deduplication_id TEXT,
    priority INTEGER NOT NULL DEFAULT 0
, queue_partition_key TEXT, forked_from TEXT, "owner_xid" TEXT DEFAULT NULL, "parent_workflow_id" TEXT DEFAULT NULL, "serialization" TEXT DEFAULT NULL, "delay_until_epoch_ms" BIGINT DEFAULT NULL, "was_forked_from" BOOLEAN NOT NULL DEFAULT FALSE, "rate_limited" BOOLEAN NOT NULL DEFAULT FALSE, "completed_at" BIGINT, "attributes" TEXT, "schedule_name" TEXT, "debounce_deadline_epoch_ms" BIGINT DEFAULT NULL, "is_debounced" BOOLEAN NOT NULL DEFAULT FALSE, "application_name" TEXT DEFAULT NULL, "creator_xid" TEXT DEFAULT NULL, "suspend_key" TEXT DEFAULT NULL, "archive_pending" BOOLEAN DEFAULT NULL, "result_waiter_ids" TEXT DEFAULT NULL, "object_name" TEXT DEFAULT NULL, "object_id" TEXT DEFAULT NULL);
INSERT INTO "workflow_status" VALUES('f2709807104616238a806e37f45b0be2','SUCCESS','job','anyone',NULL,NULL,NULL,NULL,NULL,'host-3b08e315',1798882244000,1798882244000,'1',NULL,NULL,NULL,1,'jobs',NULL,NULL,NULL,1798882244000,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798882244000,'{"submitted": 1798882244724301134, "request_id": "d69d0a31d77d-0", "fingerprint": "f3e86569c542b105118d425b954a5bf47f308aac32486850cd83b06b34f75584"}',NULL,NULL,0,'labelfield','6193399f-3699-4ed1-a78f-a85126ed7d8a',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('7f760051cab3a778e08f510dcc49b67e','SUCCESS','job','anyone',NULL,NULL,NULL,NULL,NULL,'host-3b08e315',1798882244000,1798882245000,'1',NULL,NULL,NULL,1,'jobs',NULL,NULL,NULL,1798882244000,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798882245000,'{"submitted":1798882244847310556,"request_id":"d69d0a31d77d-5","heartbeat": 1798882245.1105144, "progress": {"iteration": 21081, "energy": 10075.631991345728, "seconds": 0.20465536900019288, "changed": 20}}',NULL,NULL,0,'labelfield','573f6db0-abbe-4e8e-945c-fc3cc0a4dd44',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('6d274ffad4f87df503e95e8b7a462faa','PENDING','job','anyone',NULL,NULL,NULL,NULL,NULL,'host-3b08e315',1798882245000,1798882245000,'1',NULL,NULL,NULL,1,'jobs',NULL,NULL,NULL,1798882245000,NULL,0,NULL,NULL,'e6b5b259-e060-46d3-b8ce-2f217c5ddc35',NULL,'portable_json',NULL,0,0,NULL,'{"submitted":1798882245164584401,"request_id":"d69d0a31d77d-14","heartbeat": 1798882245.4277494, "progress": {"iteration": 21785, "energy": 10075.319406136781, "seconds": 0.2019619600000624, "changed": 20}}',NULL,NULL,0,'labelfield','aaf0bad0-d863-4990-99ac-afb0b5572bc1',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('c550b5a94570c6de5b952ed02ffa0408','CANCELLED','job','anyone',NULL,NULL,NULL,NULL,NULL,NULL,1798882245000,1798882245000,'1',NULL,NULL,NULL,0,'jobs',NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,1798882245000,'{"submitted":1798882245450611013,"request_id":"d69d0a31d77d-22","cancel": true}',NULL,NULL,0,'labelfield','de9cf4d6-1cff-4ca5-a930-b21639069758',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "workflow_status" VALUES('779c835a3a2bb110986a9fd9af5d9657','ENQUEUED','job','anyone',NULL,NULL,NULL,NULL,NULL,NULL,1798882245000,1798882245000,'1',NULL,NULL,NULL,0,'jobs',NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,'portable_json',NULL,0,0,NULL,'{"submitted": 1798882245464264497, "request_id": "d69d0a31d77d-24"}',NULL,NULL,0,'labelfield','e38f1ef4-7465-4d65-91d2-52a9d3e18bfa',NULL,NULL,NULL,NULL,NULL);
CREATE INDEX workflow_status_created_at_index ON workflow_status (created_at);
CREATE INDEX idx_workflow_topic ON notifications (destination_uuid, topic);
CREATE INDEX "idx_workflow_status_delayed" ON "workflow_status" ("delay_until_epoch_ms") WHERE status = 'DELAYED';
CREATE INDEX "idx_workflow_status_forked_from" ON "workflow_status" ("forked_from") WHERE "forked_from" IS NOT NULL;
CREATE INDEX "idx_workflow_status_parent_workflow_id" ON "workflow_status" ("parent_workflow_id") WHERE "parent_workflow_id" IS NOT NULL;
CREATE UNIQUE INDEX "uq_workflow_status_dedup_id" ON "workflow_status" ("queue_name", "deduplication_id") WHERE "deduplication_id" IS NOT NULL;
CREATE INDEX "idx_workflow_status_pending" ON "workflow_status" ("created_at") WHERE "status" = 'PENDING';
CREATE INDEX "idx_workflow_status_failed" ON "workflow_status" ("status", "created_at") WHERE "status" IN ('ERROR', 'CANCELLED', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED');
CREATE INDEX "idx_workflow_status_rate_limited" ON "workflow_status" ("queue_name", "started_at_epoch_ms") WHERE "rate_limited" = TRUE;
CREATE INDEX "idx_workflow_status_completed_at" ON "workflow_status" ("completed_at") WHERE "completed_at" IS NOT NULL;
CREATE INDEX "idx_workflow_status_started_at" ON "workflow_status" ("started_at_epoch_ms") WHERE "started_at_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_workflow_status_schedule_name" ON "workflow_status" ("schedule_name") WHERE "schedule_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_owner_version"
    ON application_versions ("application_name", "version_name")
    WHERE "application_name" IS NOT NULL;
CREATE UNIQUE INDEX "uq_application_versions_unclaimed_version"
    ON application_versions ("version_name")
    WHERE "application_name" IS NULL;
CREATE INDEX idx_workflow_input_retention
    ON workflow_input (retention_timestamp);
CREATE INDEX idx_workflow_output_retention
    ON workflow_output (retention_timestamp);
CREATE INDEX idx_operation_outputs_retention
    ON operation_outputs (retention_timestamp);
CREATE INDEX "idx_workflow_status_in_flight_v2" ON "workflow_status" ("queue_name", "status", "priority", "created_at", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING');
CREATE INDEX "idx_workflow_status_partition_dequeue_v3" ON "workflow_status" ("queue_name", "status", "queue_partition_key", "priority", "created_at", "workflow_uuid", "application_name") WHERE "status" IN ('ENQUEUED', 'PENDING') AND "queue_partition_key" IS NOT NULL;
CREATE INDEX "idx_operation_outputs_completed_at_function_name_v2" ON "operation_outputs" ("completed_at_epoch_ms", "function_name", "application_name");
CREATE INDEX "idx_application_versions_timestamp" ON "application_versions" ("version_timestamp" DESC);
CREATE INDEX "idx_application_versions_owner_timestamp" ON "application_versions" ("application_name", "version_timestamp" DESC);
CREATE INDEX "idx_workflow_status_suspended" ON "workflow_status" ("delay_until_epoch_ms") WHERE "status" = 'SUSPENDED';
CREATE INDEX "idx_workflow_status_deadline_v2" ON "workflow_status" ("workflow_deadline_epoch_ms") WHERE "status" IN ('ENQUEUED', 'PENDING', 'DELAYED', 'SUSPENDED') AND "workflow_deadline_epoch_ms" IS NOT NULL;
CREATE INDEX "idx_external_objects_store_created_at" ON "external_objects" ("store_id", "created_at");
CREATE INDEX "idx_workflow_status_archive_pending" ON "workflow_status" ("application_name", "completed_at", "workflow_uuid") WHERE "archive_pending" IS TRUE;
CREATE INDEX "idx_workflow_status_object" ON "workflow_status" ("object_name", "created_at", "application_name") WHERE "object_name" IS NOT NULL;
CREATE INDEX "idx_workflow_status_object_id" ON "workflow_status" ("object_id", "created_at", "application_name") WHERE "object_id" IS NOT NULL;
COMMIT;

"""With 200,000 jobs waiting, a worker's statements still read only the rows that they need."""

import re

import pytest
from sqlalchemy import event, text

from notify.store import tables
from notify.store.rows import delete_rows
from tests.queues.sql_contract import LAPSED, MAIL, ids, job

NUMBERS = {
    "sqlite": "(WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s LIMIT 200000) SELECT n FROM s)",
    "postgresql": "(SELECT generate_series(1, 200000) AS n)",
    "mysql": "(SELECT seq AS n FROM seq_1_to_200000)",
}
FILL = """
INSERT INTO notify_jobs (id, line, due_at, leased_until, crashes, leg, envelope)
SELECT 1000000 + n, CASE WHEN n > 100000 THEN 'default:sms:1' ELSE 'default:mail:0' END, n, 0, 0, 0, '' FROM {} numbers
"""


def one_round(store, driver):
    driver.heads()
    claimed = driver.claim(MAIL, 20, 1e9, "w", LAPSED)
    driver.claim_from([MAIL._replace(lane="none"), MAIL], 2, 1e9, "w", 600)
    driver.renew(claimed, LAPSED)
    driver.lapsed()
    driver.reclaim(ids(claimed[:5]))
    store.write_alone(lambda connection: driver.settle(connection, claimed[10:-1], claimed[-1:]))
    store.write_alone(lambda connection: driver.settle(connection, claimed[5:10], []))


def rows_read(store):
    """By MariaDB's count for the pool's one connection. Its EXPLAIN does not show where a LIMIT stops."""
    with store.read() as connection:
        return sum(int(count) for _, count in connection.execute(text("SHOW SESSION STATUS LIKE 'Handler_read%'")))


def assert_indexed(store, driver):
    statements = []

    def note(_connection, _cursor, statement, parameters, _context, many):
        if "notify_jobs" in statement and not many:
            statements.append((statement, parameters))

    dialect = store.engine.dialect.name
    before = rows_read(store) if dialect == "mysql" else 0
    event.listen(store.engine, "before_cursor_execute", note)
    one_round(store, driver)
    if dialect == "mysql":
        assert 0 < rows_read(store) - before < 1000
    next(driver.marks())  # last, since it takes that connection out of the pool
    event.remove(store.engine, "before_cursor_execute", note)
    assert len(statements) > 10
    with store.read() as connection:
        for statement, parameters in statements:
            explain = "EXPLAIN QUERY PLAN" if dialect == "sqlite" else "EXPLAIN"
            plan = str(connection.exec_driver_sql(f"{explain} {statement}", parameters).all())
            index = (
                "notify_jobs_|PRIMARY|optimized away"
                if re.search(r"\.id (IN|=)|max\(id\)", statement)
                else "notify_jobs_claim"
            )
            assert re.search(index, plan), (statement, plan)
            assert not re.search(r"SCAN notify_jobs|Seq Scan|'notify_jobs', 'ALL'", plan), (statement, plan)
            if re.match(r" \w+\.due_at", statement.rpartition("ORDER BY")[2]):
                assert not re.search("TEMP B-TREE|Sort|filesort", plan), (statement, plan)


def run(store, statement):
    with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text(statement))


def analyze(store):
    run(store, "ANALYZE TABLE notify_jobs" if store.engine.dialect.name == "mysql" else "ANALYZE notify_jobs")


def test_before_and_after_statistics_are_gathered(store, driver):
    run(store, FILL.format(NUMBERS[store.engine.dialect.name]))
    assert_indexed(store, driver)
    analyze(store)
    assert_indexed(store, driver)


@pytest.mark.parametrize("module_store", ["postgres"], indirect=True)
@pytest.mark.parametrize("seen", ["nothing", "running jobs", "another line"])
def test_when_postgres_last_saw_a_quiet_queue(store, driver, seen):
    run(store, "TRUNCATE notify_jobs")
    run(store, "ALTER TABLE notify_jobs SET (autovacuum_enabled = false)")
    if seen != "nothing":
        line = MAIL if seen == "running jobs" else MAIL._replace(lane="slack")
        store.write_alone(lambda connection: driver.push(connection, [job(n, n, line) for n in range(30)]))
        driver.claim(MAIL, 30, 1e9, "gone", LAPSED)
    run(store, "VACUUM ANALYZE notify_jobs")
    for _ in range(12):
        one_round(store, driver)
    run(store, FILL.format(NUMBERS["postgresql"]))
    assert_indexed(store, driver)
    with store.read() as connection:
        assert connection.scalar(text("SELECT count(*) FROM pg_prepared_statements")) == 0


@pytest.mark.parametrize("module_store", ["postgres"], indirect=True)
def test_postgres_changes_many_rows_by_their_whole_key_without_statistics(store):
    run(store, "ALTER TABLE notify_steps SET (autovacuum_enabled = false)")
    run(store, "INSERT INTO notify_steps SELECT 'one chain', n, '' FROM generate_series(1, 50000) n")
    statements = []
    with store.write() as connection:
        event.listen(connection, "before_cursor_execute", lambda *args: statements.append(args[2:4]))
        delete_rows(connection, tables.steps, [{"chain_id": "one chain", "position": n} for n in range(2000)])
        statement, parameters = statements.pop()
        plan = "\n".join(connection.exec_driver_sql(f"EXPLAIN {statement}", parameters).scalars())
    assert len(re.findall(r"Index Cond: .*chain_id.*position", plan)) == 2, plan

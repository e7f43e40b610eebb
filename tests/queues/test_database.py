from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import create_engine

from tests.queues.sql_contract import LAPSED, SqlContract, ids, job


class TestSqlQueue(SqlContract):
    def test_listed_jobs_are_claimed_due_or_not_and_once(self):
        self.push(job("a", 1e9), job("b", 1), job("c", 2), job("d", 3))
        self.claim(1)
        claimed = self.driver.claim_listed(["a", "b", "c", "unknown"], "here", 60)
        assert sorted(ids(claimed)) == ["a", "c"]

    @pytest.mark.parametrize("module_store", ["postgres", "mariadb"], indirect=True)
    @pytest.mark.parametrize("count", [1, 2, 5, 40])
    def test_a_users_open_transaction_holds_up_no_worker(self, count):
        def work():
            claimed = self.claim(lease=LAPSED)
            self.driver.renew(claimed, LAPSED)
            self.driver.reclaim(ids(claimed))
            self.settle([], self.driver.claim_listed(ids(claimed), "w2", 60))
            return self.settle(self.claim())

        self.push(*(job(f"b{n}", 1) for n in range(count)))
        engine = create_engine(self.store.url)
        with ThreadPoolExecutor(1) as pool, engine.connect() as users:
            self.driver.push(users, [job("a"), job("b0x"), job("c", 2)])
            assert len(pool.submit(work).result(timeout=20)) == count
        engine.dispose()

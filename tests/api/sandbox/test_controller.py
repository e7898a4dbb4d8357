import threading

from api.sandbox.admin import AdminError
from api.sandbox.controller import WorkQueue


def test_only_an_unanswered_task_is_repeated_and_none_stops_the_others(caplog):
    work_queue, ran, done = WorkQueue(), [], threading.Event()

    def failing_once(status):
        def task():
            ran.append(status)
            if ran.count(status) == 1:
                raise AdminError(status, f"status {status}")
            done.set()

        return task

    work_queue.add(400, failing_once("replaced by a task that is due sooner"), delay=1000)
    for status in (400, 404, 0):
        work_queue.add(status, failing_once(status))
    assert done.wait(60)
    work_queue.stop()
    assert ran == [400, 404, 0, 0]
    assert [record.getMessage() for record in caplog.records] == ["a simulated controller gave up a task: status 400"]

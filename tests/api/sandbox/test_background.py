import threading

from api.sandbox.admin import AdminError
from api.sandbox.background import Agenda


def test_only_an_unanswered_task_is_repeated_and_none_stops_the_others(caplog):
    agenda, ran, done = Agenda(), [], threading.Event()

    def failing_once(status):
        def task():
            ran.append(status)
            if ran.count(status) == 1:
                raise AdminError(status, f"status {status}")
            done.set()

        return task

    agenda.add(400, failing_once("replaced by a task that is due sooner"), delay=1000)
    for status in (400, 404, 0):
        agenda.add(status, failing_once(status))
    assert done.wait(60)
    agenda.stop()
    assert ran == [400, 404, 0, 0]
    assert [record.getMessage() for record in caplog.records] == ["a simulated controller gave up a task: status 400"]

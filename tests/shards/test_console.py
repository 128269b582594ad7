from types import SimpleNamespace

from shards import console


def test_log_lines_estimate_the_remaining_time_from_work_since_the_resume(monkeypatch, capsys):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    with console.progress("Training", 1000, start=400) as advance:
        clock.seconds = 100
        advance(10, "epoch 2")
    with console.progress("Reading", None) as advance:
        clock.seconds = 200
        advance()
    assert capsys.readouterr().err == "Training 410/1000 (1:38:20 remaining) epoch 2\nReading 1/?\n"

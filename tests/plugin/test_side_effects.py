import pytest

AUDIT = """
import atexit, sys, threading

def audit(event, arguments):
    if event.startswith("socket.") and event != "socket.gethostname":
        print("NETWORK", event, file=sys.__stderr__)
        raise RuntimeError(event)

sys.addaudithook(audit)

def pytest_cmdline_main(config):
    config.add_cleanup(lambda: print("threads left:", threading.active_count() - 1))
"""


@pytest.mark.parametrize("final_statement", ["assert False", "raise KeyboardInterrupt"])
@pytest.mark.parametrize("meter", ["auto", "codecarbon"])
def test_meter_leaves_no_socket_file_log_line_or_thread(suite, monkeypatch, meter, final_statement):
    suite.use_real_meter()
    suite.pytester.makepyfile(audit=AUDIT)
    (suite.path / ".codecarbon.config").write_text("[codecarbon]\npue=1000\nsave_to_file=true")
    monkeypatch.setenv("CODECARBON_EMISSIONS_ENDPOINT", "http://127.0.0.1:9/")
    monkeypatch.setenv("CODECARBON_FORCE_CPU_POWER", "1000000")
    monkeypatch.setenv("CODECARBON_LOG_LEVEL", "debug")
    suite.write(f"""
        import sys, time
        def spin():
            end = time.process_time() + 0.25
            while time.process_time() < end: pass
        def test_it(rcti):
            rcti.pedantic(spin, rounds=5 if "codecarbon" in sys.modules else 1)
            assert "torch" not in sys.modules
        def test_end(rcti):
            def target(): {final_statement}
            rcti.pedantic(target)
    """)
    initial_paths = set(suite.path.iterdir())
    result = suite.run("-p", "audit", "-Werror", "-s", f"--rcti-meter={meter}", subprocess=True)
    measurement = result.measured["test_it"]
    assert 0.1 < measurement["joules"] / measurement["seconds"] < 2000
    assert result.errlines == []
    assert "threads left: 0" in result.text
    created_names = {path.name for path in set(suite.path.iterdir()) - initial_paths}
    expected_names = {"run.json", "stdout", "stderr", "__pycache__", ".pytest_cache", ".benchmarks"}
    assert {
        name for name in created_names - expected_names if not name.startswith("runpytest")
    } == set()

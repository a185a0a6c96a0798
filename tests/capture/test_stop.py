"""--stop ends the cell after the last recorded step, and no sooner."""

import pytest
from support import finding, ids, numbers

WINDOW = [2, 3, 4, 5, 6]


class TestStop:
    @pytest.mark.parametrize(
        "loop",
        [
            "for n in range(99):\n    begun.append(n); work(n); ended.append(n)",
            "for n in range(99):\n    begun.append(n); train_step(n); ended.append(n)",
            "for n in range(10):\n    begun.append(n); train_step(n); ended.append(n)",
            "for n in range(99):\n    begun.append(n); work(n); ended.append(n); profmagic.step()",
            "library_loop(train_step)",
            "def main():\n    [model(batch(500)) for _ in range(30)]\n    library_loop(train_step)\nmain()",
            "library_loop(lambda n: model(batch(n)))",
            "for n in range(50):\n    work(500)\nlibrary_loop(train_step)",
            "for n in range(50):\n    model(batch(500))\nlibrary_loop(train_step)",
        ],
    )
    def test_ends_the_cell_after_the_last_step(self, kernel, loop):
        kernel.run("""
            begun, ended = [], []
            def library_loop(step):
                for n in range(99):
                    try:
                        begun.append(n); step(n); ended.append(n)
                    except Exception:
                        pass
        """)
        summary = kernel.profile(f"{loop}\nended.append('after')", "--steps 3:10 --stop")
        assert kernel.value("begun") == kernel.value("ended") == list(range(10))
        assert numbers(summary) == kernel.value("iterations(p)") == list(range(3, 10))
        assert summary["status"] == "complete"
        assert kernel.value("sys.gettrace() is None")

    def test_waits_for_the_optimizer_through_accumulation(self, kernel):
        cell = """
            for n in range(999):
                model(batch(n // 16)).sum().backward()
                if n % 16 == 15:
                    opt.step()
        """
        assert kernel.profile(cell, "--stop")["step_signal"] == "optimizer"
        assert kernel.value("n") == 7 * 16 - 1

    def test_clean_up_runs_whole_and_a_bare_except_cannot_hold_it(self, kernel):
        cell = """
            cleaned = []
            try:
                for n in range(99):
                    try:
                        train_step(n); profmagic.step()
                    except:
                        pass
            finally:
                for each in range(2):
                    cleaned.append(each); model(batch(0))
        """
        assert numbers(kernel.profile(cell, "--stop")) == WINDOW
        assert kernel.value("[n, cleaned]") == [6, [0, 1]]

    def test_says_why_it_held_back(self, kernel):
        summary = kernel.profile("for n in range(20):\n    work(n)\nbatch(0)", "--stop")
        assert kernel.value("n") == 19
        assert "--step-on loop:1" in finding(summary, "not-stopped")


def test_a_stopped_cell_gets_the_findings_that_a_longer_one_would(kernel):
    summary = kernel.profile(
        """
        def slowly():
            for n in range(1000):
                time.sleep(0.025)
                yield n
        def fit():
            for n in slowly():
                train_step(n)
                time.sleep(0.3 if n == 6 else 0.001)
        fit()
        """,
        "--stop",
    )
    assert summary["cell"]["steps"] == 7
    assert "input-bound" in ids(summary) and "time-outside-steps" not in ids(summary)

"""`es-minimize` and its parts: the TOML file, templates, the program's numbers, and its faults."""

import csv
import re
import signal
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import es_engine as es
from es_engine.search.programs.config import read_config
from es_engine.search.programs.output import NoNumberError, numbers_in
from es_engine.search.programs.template import Template

PARAMETERS = "[parameters]\nx = {low = 0, high = 1}\n"
TROUBLED = """#!/bin/sh
. ./input.sh
case $mode in
  crash) echo 0; echo "out of luck" >&2; exit 3 ;;
  signal) kill -s SEGV $$ ;;
  hang) timeout 600 sleep 600 & echo $! > child.pid; wait ;;
  words) echo "done in 5" > misfit.txt ;;
  nothing) ;;
  *) printf '%s' "$1" > "$HERE/text"; echo "${x}D+00" > misfit.txt ;;
esac
"""
TEXT = "=$(touch hacked) {x} 'a', \"b\""
TROUBLED_FILE = f"""
command = ["./simulate", "{{text}}"]
templates = {{"input.sh" = "input.template"}}
result = "misfit.txt"
timeout = 0.5
population = 24
max_evaluations = 48
{PARAMETERS}mode = ["fine", "crash", "signal", "hang", "words", "nothing"]
text = '''{TEXT}'''
"""


def write_program(text, folder="."):
    path = Path(folder, "simulate")
    path.write_text(text)
    path.chmod(0o755)


def table(folder):
    with open(f"{folder}/evaluations.csv", newline="") as file:
        return [row | {"seconds": None} for row in csv.DictReader(file)]


@pytest.mark.slow
def test_each_kind_of_failure_has_its_reason_and_folder_on_any_number_of_ranks(cli):
    project = Path("my {x} project")
    project.mkdir()
    write_program(TROUBLED, project)
    (project / "input.template").write_text("mode={mode}\nx={x:.8f}\n")
    (project / "fit.toml").write_text(TROUBLED_FILE)
    variables = {"HERE": str(Path.cwd())}
    printed = cli("es-minimize", project / "fit.toml", "--workers", 3, variables=variables).stdout
    cli("es-minimize", project / "fit.toml", "--out", "mpi", ranks=2, variables=variables)

    rows = table("runs/fit")
    assert rows == table("mpi")
    assert {row["mode"]: (row["status"], row["reason"]) for row in rows} == {
        "fine": ("ok", ""),
        "crash": ("crash", "exit status 3"),
        "signal": ("crash", "killed by signal 11 (Segmentation fault)"),
        "hang": ("timeout", "it ran longer than timeout, 0.5 s"),
        "words": ("no number", "misfit.txt has 'done in 5' where a finite number should be"),
        "nothing": ("no number", "cannot read misfit.txt: No such file or directory"),
    }
    failed = [int(row["evaluation"]) for row in rows if row["status"] != "ok"]
    assert sorted(int(folder.name) for folder in Path("runs/fit/calls").iterdir()) == failed
    assert f"{len(failed)} calls failed" in printed
    children = [int(path.read_text()) for path in Path().rglob("child.pid")]
    assert children
    assert all(not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie" for pid in children)
    assert Path("text").read_text() == TEXT
    assert not list(Path().rglob("hacked"))
    assert {row["text"] for row in rows} == {f"'{TEXT}"}
    best = tomllib.loads(Path("runs/fit/best.toml").read_text())
    assert best["value"] == pytest.approx(best["parameters"]["x"], abs=1e-8)


def test_a_program_that_fails_at_first_stops_the_run_and_a_mended_one_runs(cli):
    write_program("#!/bin/sh\necho 'no licence' >&2; exit 1\n")
    Path("fit.toml").write_text(f'command = ["./simulate", "{{x}}"]\nmax_evaluations = 8\n{PARAMETERS}')
    error = cli("es-minimize", "fit.toml", status=1).stderr
    assert re.search(r"first 4 points.*exit status 1\nstderr.txt:\n    no licence\n.*calls/000001", error)

    write_program("#!/bin/sh\necho step 1; echo $1\n")
    shown = cli("es-minimize", "fit.toml", "--dry-run").stdout
    assert re.fullmatch(r"Command: /.*/simulate 0.5\nstdout.txt:\n    step 1\n    0.5\nValue: 0.5, in .*\n", shown)
    cli("es-minimize", "fit.toml")
    assert [row["status"] for row in table("runs/fit")] == ["ok"] * 8
    assert not list(Path("runs/fit/calls").iterdir())

    write_program("#!/bin/sh\necho $1\n")
    assert "./simulate changed since" in cli("es-minimize", "fit.toml", "--max-evaluations", 12).stderr
    Path("fit.toml").write_text(f'command = ["echo", "{{x}}"]\n{PARAMETERS}')
    assert "another command" in cli("es-minimize", "fit.toml", status=2).stderr
    assert len(table("runs/fit")) == 12


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_program_outlives_the_job_and_a_call_that_it_cut_short_is_no_failure(launch, cli, number):
    write_program("#!/bin/sh\necho $1 >> ../../../../calls\ntest $1 = 3 -a ! -e ../../../../go && sleep 600\necho $2\n")
    Path("fit.toml").write_text(
        f'command = ["./simulate", "{{evaluation}}", "{{x}}"]\nmax_evaluations = 8\n{PARAMETERS}'
    )
    job = launch([Path(sys.executable).with_name("es-minimize"), "fit.toml"], how="alone")
    job.wait_until(lambda: any(process.name() == "sleep" for process in job.processes()))
    # A batch system sends its signal to every process, and perhaps to the program first.
    for process in reversed(job.processes()) if number == signal.SIGTERM else [job.process]:
        process.send_signal(number)
    assert job.finish() == (75 if number == signal.SIGTERM else -number)
    Path("go").touch()
    cli("es-minimize", "fit.toml")
    assert Path("calls").read_text().split() == list("123345678")
    assert [row["status"] for row in table("runs/fit")] == ["ok"] * 8
    assert not list(Path("runs/fit/calls").iterdir())


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("1.5D-03", [1.5e-3]),
        ("   0.15000000000000000d+003  \r\n\r\n", [150]),
        (" -1.5-103", [-1.5e-103]),
        ("1Q2", [100]),
        ("step 1\r+.5", [0.5]),
        ("7.", [7]),
        ("[1] 0.25", [0.25]),
        ("0x1.8p-1", [0.75]),
        ("\N{MINUS SIGN}2", [-2]),
        ("1\n2 -3.0E0", [1, 2, -3]),
        ("0\n1.5,2,-3", [1.5, 2, -3]),
        ("(1.5, 2, -3)", [1.5, 2, -3]),
    ],
)
def test_numbers_are_read_as_programs_print_them(text, numbers):
    assert numbers_in(text, len(numbers), None, "it") == numbers


@pytest.mark.parametrize(
    "text",
    ["", "NaN", "-nan(ind)", "Infinity", "1e999", "*****", "1,5", "1 2", "Error 42", "1_000", "2024-12", "1.5\nok"],
)
def test_anything_else_is_no_number(text):
    with pytest.raises(NoNumberError):
        numbers_in(text, 1, None, "it")


def test_a_label_picks_its_last_number():
    others = "\nreduced_chi2 = 3\nold-chi2 = 4\nchi25\nchi2 converged"
    for line in ["chi2: 1.5D0 m", '{"chi2": 1.5}', "chi2 = 1.5 (step 1,000)", "chi2=1.5%", "so chi2 = 1.5."]:
        assert numbers_in(f"chi2 = 9\n{line}{others}", 1, "chi2", "it") == [1.5]
    for line in ["chi2 = NaN", "chi2 = ****", "chi2 = 1.5 E-03", "chi2 = 1,5"]:
        with pytest.raises(NoNumberError):
            numbers_in(f"chi2 = 9\n{line}", 1, "chi2", "it")


@settings(derandomize=True, max_examples=100)
@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["{x}", "{x:25.16E}", "{x:+.17g}"]))
def test_a_float_comes_back_from_a_template_to_the_bit(number, text):
    written = Template(text, ["x"], "it").filled({"x": number})
    assert numbers_in(written.replace("E", "D"), 1, None, "it") == [number]


def test_a_template_keeps_all_its_other_bytes():
    content = b'{"a": {x}, "b": {}} ${x} {other} caf\xe9\r\n'
    Path("in").write_bytes(content)
    Path("fit.toml").write_text(f'command = ["true"]\ntemplates = {{"sub/in" = "in"}}\n{PARAMETERS}')
    read_config(Path("fit.toml")).program.write_inputs(Path(), {"x": 1e-5}, 1)
    assert Path("sub/in").read_bytes() == content.replace(b"{x},", b"1e-05,")


@pytest.mark.parametrize(
    ("top", "bottom", "message"),
    [
        ('command = "echo {x}"', "", r'command = \["echo", "\{x\}"\]'),
        ('command = ["echo", "{xx}"]', "", "x is in neither the command nor a template"),
        ('command = ["echo", "{{x}}"]', "", r"write \{x\} for the value"),
        ('command = ["echo", "{x:d}"]', "", "does not suit 0.5"),
        ('command = ["echo", "{x:%f}"]', "", "a format must be one of Python's"),
        ('command = ["echo", "{x}", ">", "out"]', "", "no shell runs the command"),
        ('command = ["simulate", "{x}"]', "", r"write \./simulate"),
        ('command = ["./fit.toml", "{x}"]', "", "chmod"),
        ('command = ["./absent", "{x}"]', "", "was not found"),
        ('command = ["echo", "{x}"]\ntimeuot = 1', "", "did you mean 'timeout'"),
        ('command = ["echo", "{x}"]\nresult = "../out"', "", "within the call's own folder"),
        ('command = ["echo"]\ntemplates = {in.txt = "t"}', "", "needs quotes"),
        ('command = ["echo"]\ntemplates = {in = "absent"}', "", "cannot read the template absent"),
        ('command = ["echo", "{x}", "{y:.1f}"]', 'y = [1.5, "auto"]', "does not suit 'auto'"),
        ('command = ["echo", "{x}"]', "max_evaluations = 9", r"move it above"),
        ('command = ["echo", "{x}", "{y}"]', "y = [0, 1]", "a range or two choices"),
        ('command = ["echo", "{x}", "{y}"]', "y = {min = 0, high = 1}", "parameter y: unknown field 'min'"),
    ],
)
def test_a_mistake_in_the_file_is_named(top, bottom, message):
    write_program("")
    Path("fit.toml").write_text(f"{top}\n{PARAMETERS}{bottom}\n")
    with pytest.raises(es.UsageError, match=f"^fit.toml: .*{message}"):
        read_config(Path("fit.toml"))


@pytest.mark.slow
def test_an_outage_stops_the_search_and_the_same_command_goes_on(cli):
    # The script is a template, and writes the result that the command names with ./
    write_program(
        "#!/bin/sh\ntest {evaluation} -gt 4 -a -e ../../../../down && echo no licence && exit 1\necho {x} > $1\n"
    )
    settings = 'command = ["./run", "./out"]\ntemplates = {run = "simulate"}\nresult = "out"\nmax_evaluations = 60\n'
    Path("fit.toml").write_text(settings + PARAMETERS)
    notes = Path("runs/fit/calls/20240115")
    notes.mkdir(parents=True)
    Path("down").touch()
    done = cli("es-minimize", "fit.toml", status=1)
    assert "Call 5 failed (crash): exit status 1" in done.stdout
    assert re.search(r"last 10 generations.*\n.*\n    no licence", done.stderr)
    Path("down").unlink()
    assert "resumed with 44 finished calls" in cli("es-minimize", "fit.toml").stdout
    assert [row["status"] for row in table("runs/fit")] == ["ok"] * 4 + ["crash"] * 40 + ["ok"] * 16
    assert notes.exists()


def test_a_dry_run_checks_the_settings_of_the_search_and_warns_of_a_shared_file(cli):
    Path("fit.toml").write_text(f'command = ["echo", "{{x}}", "./out"]\npopulation = 1\n{PARAMETERS}')
    error = cli("es-minimize", "fit.toml", "--dry-run", status=2).stderr
    assert "All calls would share it" in error
    assert "population must be" in error

"""The files of --baseline and --normalize, as people type and save them."""

import pytest
from helpers.synthetic_sweeps import around, notes, rows


@pytest.fixture
def ours(paper):
    return paper.sweep("ours", {"--env-id Pong-v5": around(10), "--env-id Ms_Pacman": around(2000)})


@pytest.mark.parametrize(
    "text",
    [
        "method,task,score\nDQN,Pong-v5,18.5\nDQN,Ms_Pacman,1500\n",
        "Table 3,,\nExported,2026,\n\nAlgorithm,Env ID,Return\n,,\nDQN,pong v5,18.5\n,MS PACMAN,1500\n",
        "\ufeffGame;DQN\r\nPong-v5;18,5\r\nMs_Pacman;1.500,0\r\n",
        'task,DQN\nPong-v5,18.5 ± 1.3\nMs_Pacman,"1,500 (200)"\nMean,759\n',
        "\tPong-v5\tMs_Pacman\tMean\nDQN\t18.5\t1500\t759\n",
        ",algo,env_id,mean,std\n0,DQN,Pong-v5,18.5,1\n1,DQN,Ms_Pacman,1500,1\n2,DQN,Boxing,-,-\n",
        "method,task,seed,score\nDQN,Pong-v5,0,18.5\ndqn ,Ms_Pacman,0,1500\n"
        "DQN,Pong-v5,std,0\nDQN,Pong-v5,1,NaN\nTotal,,,9\n",
        "task,DQN mean,DQN std\nPong-v5,18.5,1\nMs_Pacman,1.5k,200\n",
        "method,task,seed 1\nDQN,Pong-v5,18.5\nDQN,Ms_Pacman,1500\n",
        "method,task,length,return\nDQN,Pong-v5,9,18.5\nDQN,Ms_Pacman,9,1500\n",
    ],
)
def test_baseline_scores_are_read_in_any_layout(ours, text):
    table = ours.table(pivot="sweep", baseline=ours.write("paper.csv", text))
    assert rows(table, "env-id", "ours", "DQN") == [["Ms_Pacman", 2000, 1500], ["Pong-v5", 10, 18.5]]
    assert rows(table, "ours_best", "DQN_best") == [[True, False], [False, True]]
    assert table["DQN_low"].isna().all() and "DQN: as given in paper.csv" in notes(table)


def test_published_curves_are_scored_like_runs(ours):
    lines = [f"Pong-v5,{seed},{step},{step / 10 + seed}\n" for seed in (7, 9) for step in (200, 0, 100)]
    file = ours.write("Rainbow.csv", "task,seed,step,score\n" + "".join(lines))
    options = {"baseline": file, "where": ["env-id=Pong-v5", "seed=0,1,2,3,4"]}
    assert rows(ours.table(**options, score="at:100"), "sweep", "seeds", "mean") == [
        ["ours", 5, 10],
        ["Rainbow", 2, 18],
    ]
    assert "shorter runs are compared with longer" in notes(ours.table(**options))


def test_a_published_method_is_never_pooled_with_ours_of_that_name(paper):
    paper.sweep("s", {"--algo sac": around(1), "--algo ppo": around(2)})
    table = paper.table(aggregate=True, baseline=paper.write("paper.csv", "method,score\nSAC,7\nTD3,8\n"))
    assert dict(rows(table, "algo", "mean")) == {"sac": 1, "ppo": 2, "SAC (paper)": 7, "TD3": 8}
    assert len(paper.compare(baseline="paper.csv")) == 6


def test_a_task_that_matches_nothing_is_named_with_the_nearest(ours):
    said = ours.cli("table", "--baseline", ours.write("p.csv", "task,DQN\nPong-v4,1\nMs_Pacman,2\n"))
    assert "no such task: 'Pong-v4' (did you mean 'Pong-v5'?)" in said


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("task,DQN\nPong-v5,1\nPong-v5,2\n", "p.csv:3: a second score of DQN on Pong-v5"),
        ("task,DQN\nPong-v5,1\nMs_Pacman,about 3\n", "p.csv:3: 'about 3' under DQN is not a number"),
        ("task,DQN\nPong-v5,1,500\n", "p.csv:2: this row has more cells"),
        ('task,DQN\nPong-v5,"1,500"\n', "could be 1500 or 1.5"),
        ("task,DQN\nPong-v5,1\n,2\n", "p.csv:3: this row names no task"),
        ("method,score\nDQN,1\n", "no column says which task"),
        ("method,task,acc,f1\nDQN,Pong-v5,1,2\n", "cannot tell which column holds the return"),
        ("task,DQN\nBoxing,1\n", "no score for a task of ours"),
        ("task,DQN,DQN\nPong-v5,1,2\n", "2 columns are called 'DQN'"),
        ("task,DQN,A3C\nPong-v5,1\nMs_Pacman,1,2\n", "p.csv:2: this row has too few cells"),
        ("Pong-v5,1\n", "no header"),
        ("", "has no numbers"),
    ],
)
def test_a_baseline_that_could_be_misread_is_refused(ours, text, said):
    assert said in ours.cli("table", "--baseline", ours.write("p.csv", text), status=2)


@pytest.mark.parametrize(
    "text",
    [
        "task,low,high\nPong-v5,-20,20\nMs_Pacman,0,4000\n",
        "Pong-v5,-20,20\nMs_Pacman,0,4000\n",
        "Atari 57\n\nGame;Human;DQN;Random\npong v5;20,0;1;\u221220,0\nBoxing;12,1;1;0,1\nms pacman;4000;1;0\n",
        "name,a,b\nPong-v5,-20,20\nMs_Pacman,0,4000\nPong-v5,-20,20\n",
    ],
)
def test_score_ranges_are_read_in_any_layout(ours, text):
    assert ours.table(normalize=ours.write("ends.csv", text))["mean"].tolist() == pytest.approx([0.5, 0.75])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Pong-v4,0,1\nMs_Pacman,0,1\n", "there is no row for Pong-v5 hint: the file has 'Pong-v4'"),
        ("Pong-v5,1,1\nMs_Pacman,0,1\n", "ends.csv:2: Pong-v5 needs a low score, and a high one above it"),
        ("Pong-v5,0,1\nMs_Pacman,5,1\n", "ends.csv:3: Ms_Pacman needs"),
        ("Pong-v5,0,1\nMs_Pacman,,1\n", "ends.csv:3: Ms_Pacman needs"),
        ("Pong-v5,0,1\nPong-v5,0,2\n", "ends.csv:3: Pong-v5 has a different range"),
    ],
)
def test_no_task_is_dropped_for_lack_of_a_score_range(ours, text, said):
    assert said in ours.cli("table", "--normalize", ours.write("ends.csv", "task,low,high\n" + text), status=2)


def test_a_task_of_two_parameters(paper):
    paper.sweep(
        "s", {"--domain cheetah --task run": [1], "--domain walker --task run": [2], "--domain walker --task walk": [3]}
    )
    ends = paper.write("ends.csv", "task,low,high\ncheetah-run,0,2\nwalker-run,0,8\nwalker_walk,0,3\n")
    assert paper.table(normalize=ends)["mean"].tolist() == [0.5, 0.25, 1]


def test_a_baseline_score_at_another_step_is_not_taken_for_one_at_this_step(ours):
    file = ours.write("CURL.csv", "task,step,seed0,seed1\nPong-v5,0.05k,1,3\n")
    assert rows(ours.table(baseline=file, score="at:50", where="env-id=Pong-v5"), "seeds", "mean") == [[5, 5], [2, 2]]
    assert ours.table(baseline=file, score="at:100")["seeds"].tolist() == [5, 5, 0]


def test_a_baseline_is_shown_by_its_name_and_not_as_a_switch(paper):
    paper.sweep("s", {"--algo sac --norm": around(200), "--algo sac": around(100)})
    file = paper.write("DQN.csv", "score\n0.7\n")
    assert "DQN" in paper.table(pivot="algo", baseline=file)
    assert rows(paper.table(aggregate=True, baseline=file, where="norm=true"), "sweep") == [["s"], ["DQN"]]
    assert " 0.70 " in paper.cli("table", "--baseline", file, "--aggregate")


def test_a_range_far_from_the_scores_gets_a_warning(ours):
    ends = ours.write("ends.csv", "task;low;high\nPong-v5;0;20\nMs_Pacman;0;4.000\n")
    assert "most scores of Ms_Pacman are over 50 times" in ours.cli("table", "--normalize", ends)


@pytest.mark.parametrize(
    ("text", "methods"),
    [
        (
            "task,SD,ResNet-SE,Ours-low,std DQN,DQN\nPong-v5,1,2,3,4,5\nSource,2021\n",
            ["SD", "ResNet-SE", "Ours-low", "DQN"],
        ),
        ("task,7B,13B\nPong-v5,1,2\n", ["7B", "13B"]),
        ("size,task,score\n7B,Pong-v5,1\n13B,Pong-v5,2\n", ["7B", "13B"]),
        ("task,score\nPong-v5,1\n", ["average"]),
    ],
)
def test_methods_whose_names_look_like_something_else(ours, text, methods):
    assert ours.table(baseline=ours.write("average.csv", text))["sweep"].tolist()[2:] == methods

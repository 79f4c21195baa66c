"""Ten minutes on the hippocampus volumes."""

from harness import arguments, evaluate, show, train

given = arguments(__doc__)
train(given.data / "hippocampus/train", given.out / "run", "--minutes", 10, "--labels", "classes")
scores = evaluate(given.data / "hippocampus/test", given.out / "run", given.out / "scores")
show("Hippocampus: mean foreground Dice on test", scores["dice"], at_least=0.83)

from treeler_torch.cli import run

run()

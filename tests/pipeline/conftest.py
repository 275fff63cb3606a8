from scenes import run_command, run_predict, weights_path, working_directory  # noqa: F401

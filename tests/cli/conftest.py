from processes import long_scene, long_scene_directory  # noqa: F401
from scenes import run_command, run_predict, weights_path, working_directory  # noqa: F401

"""The files that one `evaluate` call writes."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from roadseg.common.atomic_write import check_output_path, get_file_ids, wrap_write_errors
from roadseg.common.output_lock import lock_outputs
from roadseg.common.output_paths import parse_output_path
from roadseg.errors import OutputError
from roadseg.evaluation.results import Evaluation
from roadseg.evaluation.scores import ScoreRow
from roadseg.evaluation.writers import validate_table_path, write_matched_lines
from roadseg.parallel.executor import Executor
lazy from roadseg.evaluation.previews import render_panel, write_contact_sheet, write_pair_preview

if TYPE_CHECKING:
    from roadseg.evaluation.previews import ImageryLookup

logger = logging.getLogger("roadseg")


@dataclass(frozen=True)
class OutputPlan:
    """The paths of the requested outputs."""

    table_path: Path | None
    preview_paths: dict[str, Path]  # by pair name
    matches_paths: dict[str, Path]  # by pair name
    worst_path: Path | None
    worst_count: int

    @classmethod
    def from_options(
        cls,
        output: str | Path | None,
        table_name: str,
        pair_names: Sequence[str],
        *,
        preview: bool,
        matches: bool,
        worst: int | None,
    ) -> OutputPlan:
        """Name the outputs. The keyword arguments and `output` are those of `evaluate`."""
        location = parse_output_path(output)
        directory = location.directory
        table_path = None if output is None else location.file or directory / f"{table_name}.scores.csv"
        if table_path is not None:
            validate_table_path(table_path)
        return cls(
            table_path=table_path,
            preview_paths={name: directory / f"{name}.scores.preview.png" for name in pair_names if preview},
            matches_paths={name: directory / f"{name}.matches.geojson" for name in pair_names if matches},
            worst_path=directory / f"{table_name}.worst.preview.png" if worst else None,
            worst_count=worst or 0,
        )

    @property
    def needs_matched_lines(self) -> bool:
        return bool(self.preview_paths or self.matches_paths or self.worst_path)

    @contextmanager
    def reserve_paths(self, input_paths: Collection[str], *, overwrite: bool) -> Iterator[None]:
        """Lock the outputs that describe the whole run, and check that all outputs may be written."""
        with lock_outputs(filter(None, (self.table_path, self.worst_path))):
            self._check_paths(input_paths, overwrite)
            yield

    def _check_paths(self, input_paths: Collection[str], overwrite: bool) -> None:
        """Raise OutputError if an output is one of `input_paths`, or exists and `overwrite` is False."""
        if self.table_path in self.matches_paths.values():
            raise OutputError(f"{self.table_path}: is also the output of --matches; choose another output with -o")
        paths = self.table_path, self.worst_path, *self.preview_paths.values(), *self.matches_paths.values()
        input_ids = get_file_ids(input_paths)
        for path in filter(None, paths):
            with wrap_write_errors(path):
                is_input = bool(get_file_ids([path]) & input_ids)
                check_output_path(path, overwrite=overwrite, input_paths=[path] if is_input else [])

    def write_files(self, evaluation: Evaluation, imagery: ImageryLookup | None, executor: Executor) -> None:
        """Write all outputs, starting with the score table, which is then kept if a later output fails."""
        if self.table_path is not None:
            evaluation.write_scores(self.table_path)
            logger.info("wrote %s", self.table_path)
        if not self.needs_matched_lines:
            return
        scored_rows = [row for row in evaluation.files if row.status == "scored"]
        lines_by_name = {row.name: row.matched_lines for row in scored_rows if row.matched_lines}

        def write_pair_files(row: ScoreRow) -> None:
            if preview_path := self.preview_paths.get(row.name):
                write_pair_preview(preview_path, row, lines_by_name[row.name], imagery)
            if matches_path := self.matches_paths.get(row.name):
                write_matched_lines(matches_path, row.name, lines_by_name[row.name], evaluation.settings)

        list(executor.map(write_pair_files, scored_rows))
        for paths in filter(None, (self.preview_paths, self.matches_paths)):
            others = f" and {len(scored_rows) - 1:,} more" if len(scored_rows) > 1 else ""
            logger.info("wrote %s%s", paths[scored_rows[0].name], others)

        if self.worst_path is None:
            return
        if worst_rows := evaluation.worst(self.worst_count):
            panels = executor.map(lambda row: render_panel(row, lines_by_name[row.name], imagery), worst_rows)
            write_contact_sheet(self.worst_path, list(panels))
            logger.info("wrote %s", self.worst_path)
        else:
            logger.warning("%s: not written, because no tile has a score", self.worst_path)

"""The forest of `Lattice`."""

from treeler_torch.dp.numba_engine.forest.graph import Forest, add_run, finish_forest, reserve_nodes, start_forest
from treeler_torch.dp.numba_engine.lattice_geometry import build_grid, get_column_range
from treeler_torch.numba_support.jit import subroutine
from treeler_torch.numba_support.simd import Array


@subroutine
def build_lattice_forest(offsets: Array, shape: Array, layout: Array, steps: Array) -> Forest:
    """Build an item for each cell and for the goal. The origin is the node `one`."""
    one, score_width, grid = offsets[-1], shape[1], build_grid(steps, layout, shape[1])
    row_stride = grid.column_count + 1
    item_count = (grid.row_count + 1) * row_stride
    forest = start_forest(len(steps) * item_count, one)
    first_item = reserve_nodes(forest, item_count)
    for wavefront in range(grid.wavefront_count if grid.is_valid else 0):
        first, end = get_column_range(grid, wavefront)
        for column in range(first, end):
            row = wavefront - grid.skew * column
            item = first_item + row * row_stride + column
            score = one if column == grid.column_count else row * score_width + grid.tokens[column]
            for step in range(len(steps)):
                shift = steps[step, 1]
                source_row, source_column = row - steps[step, 0] + grid.skew * shift, column - shift
                if source_row == source_column == -1:
                    add_run(forest, item, 1, (one, 0), (one, 0), (one, 0), score)
                elif min(source_row, source_column) >= 0 and (shift < 2 or grid.skip_scores[column] == 0):
                    source = first_item + source_row * row_stride + source_column
                    add_run(forest, item, 1, (source, 0), (one, 0), (one, 0), score)
    return finish_forest(forest, first_item + item_count - 1)

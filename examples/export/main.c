/* Runs the layer that export_block.py wrote: ./block WEIGHTS_FILE */
#include "block.h"

static float x[lw_block_x_SIZE], skip[lw_block_in_skip_SIZE], y[lw_block_y_SIZE];

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    for (int i = 0; i < lw_block_x_SIZE; i++) x[i] = 1;
    for (int i = 0; i < lw_block_in_skip_SIZE; i++) skip[i] = -40;

    lw_block_handle *block;
    int status = lw_block_create(&block, argv[1], 2);
    if (status == LW_OK) status = lw_block_run(block, x, skip, y);
    lw_block_destroy(block);
    if (status != LW_OK) {
        fprintf(stderr, "failed with status %d\n", status);
        return 1;
    }
    printf("corner %g, edge %g, inside %g\n", y[0], y[1], y[33]);
    return 0;
}

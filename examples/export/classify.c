/* Names an image with the classifier that `lanewise export` wrote: ./classify WEIGHTS PIXELS LABELS */
#include "model.h"

static float x[lw_model_in_x_SIZE], y[lw_model_out_y_SIZE];

int main(int argc, char **argv) {
    FILE *pixels = argc == 4 ? fopen(argv[2], "rb") : NULL, *labels = pixels ? fopen(argv[3], "r") : NULL;
    if (!labels || fread(x, sizeof x, 1, pixels) != 1) return 2;

    lw_model_handle *model;
    int status = lw_model_create(&model, argv[1], 2);
    if (status == LW_OK) status = lw_model_run(model, x, y);
    lw_model_destroy(model);
    if (status != LW_OK) {
        fprintf(stderr, "failed with status %d\n", status);
        return 1;
    }

    int best = 0;
    for (int i = 1; i < lw_model_out_y_SIZE; i++)
        if (y[i] > y[best]) best = i;
    char label[256];
    for (int i = 0; i <= best; i++)
        if (!fgets(label, sizeof label, labels)) return 2;
    printf("class %d, score %.4f: %s", best, y[best], label);
    return 0;
}

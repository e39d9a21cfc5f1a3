#include "core/ml/svm.h"
#include "core/nn/support.h"

static double plain_kernel(const nd_svm *svm, const float *row, int64_t vector)
{
    double product = 0;
    double distance = 0;
    for (int64_t feature = 0; feature < svm->feature_count; feature++) {
        double v = svm->vectors[feature * svm->vector_count + vector];
        product += row[feature] * v;
        distance += pow(row[feature] - v, 2);
    }
    double affine = svm->gamma * product + svm->offset;
    double values[] = {product, pow(affine, svm->degree), exp(-svm->gamma * distance), tanh(affine)};
    return values[svm->kernel];
}

static void a_regression_is_the_weighted_sum_of_its_kernels(void **state BD_UNUSED)
{
    for (int round = 0; round < 100; round++) {
        GUARDED x = noise(ND_F32, ND_SHAPE(between(1, 4), between(1, 9)));
        GUARDED vectors = noise(ND_F32, ND_SHAPE(x.shape.dims[1], between(1, 40)));
        GUARDED coefficients = noise(ND_F32, ND_SHAPE(vectors.shape.dims[1]));
        GUARDED out = blank(ND_F32, ND_SHAPE(x.shape.dims[0], 1));
        nd_svm svm = {
            .kernel = (enum nd_svm_kernel)(round % 4),
            .gamma = 0.25F,
            .offset = 0.5F,
            .degree = 3,
            .feature_count = vectors.shape.dims[0],
            .vector_count = vectors.shape.dims[1],
            .vectors = vectors.data,
            .coefficients = coefficients.data,
            .intercepts = &(float){2},
        };

        assert_ok(nd_svm_predict(&svm, &x, &out, NULL, ND_HOST(&err)), err);

        for (int64_t row = 0; row < x.shape.dims[0]; row++) {
            double expected = 2;
            for (int64_t v = 0; v < svm.vector_count; v++)
                expected += svm.coefficients[v] * plain_kernel(&svm, floats(&x) + row * svm.feature_count, v);
            assert_close(floats(&out)[row], expected, 2e-5);
        }
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_regression_is_the_weighted_sum_of_its_kernels)};
    return RUN_ON_EACH_ISA(tests, argc, argv);
}

#include "host/size.hpp"
#include "tool.hpp"

int main(int argc, char** argv) {
    using namespace pinbell::validation;
    return run_tool(
        {.name = "pinbell_copylat",
         .summary = "Measure and verify write, read and send latency between two processes.",
         .metric = Metric::latency,
         .default_sizes = {8, 256, 4 * pinbell::host::KiB, 64 * pinbell::host::KiB}},
        argc, argv);
}

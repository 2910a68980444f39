#include "host/size.hpp"
#include "tool.hpp"

int main(int argc, char** argv) {
    using namespace pinbell::validation;
    return run_tool(
        {.name = "pinbell_copybw",
         .summary = "Measure and verify write, read and send bandwidth between two processes.",
         .metric = Metric::bandwidth,
         .default_sizes = {64, 4 * pinbell::host::KiB, 64 * pinbell::host::KiB,
                           pinbell::host::MiB}},
        argc, argv);
}

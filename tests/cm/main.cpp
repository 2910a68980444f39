// pinbell_cm_tests: checks librdmacm's API, on pinbell0 or on a real device.
#include "cm/fixture.h"
#include "harness/runner.h"

int main(int argc, char** argv) {
    return harness::run_tests(
        argc, argv,
        {{"address", "IP", "an address of the device to test (default: 127.0.0.1)", &cm::host}});
}

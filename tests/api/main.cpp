// Runs a suite of the native API, or of what is built on it, on any device.
#include "api/fixture.h"

int main(int argc, char** argv) {
    using api::settings;
    return harness::run_tests(
        argc, argv,
        {{"device", "NAME", "the device to test (default: pinbell0)", &settings.device},
         {"host", "ADDRESS", "the listen address (default: 127.0.0.1)", &settings.host},
         {"peer-network", "FILE", "the network namespace that peers dial from",
          &settings.peer_network}});
}

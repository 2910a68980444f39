// A member for recovery.py. The last rank blocks, and the others wait for it at a barrier.
#include <unistd.h>
#include <pinbell/tensor/group.hpp>

#include <chrono>
#include <cstdio>

using namespace pinbell::tensor;

namespace {

long get_time_ns() {
    return std::chrono::steady_clock::now().time_since_epoch().count();
}

}  // namespace

int main() try {
    Group group;
    for (long detected_ns = 0;; group.reform()) {
        const long formed_ns = get_time_ns();
        usleep(100'000);  // so that printing delays no other member
        std::printf("%u %d %ld %ld\n", group.rank(), getpid(), detected_ns, formed_ns);
        std::fflush(stdout);
        if (group.rank() + 1 == group.size()) pause();
        try {
            group.barrier();
        } catch (const GroupChanged&) {
            detected_ns = get_time_ns();
        }
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}

// The hardware limits that serve as baselines for perftest.
//
//     pinbell_bench_limit trip CPU CPU            one cache line's one-way latency, in ns
//     pinbell_bench_limit bounce CPU CPU BYTES    the same with a copy in and a copy out
//     pinbell_bench_limit memcpy BYTES            cache-hot memcpy, in GB/s
//     pinbell_bench_limit write CPU CPU PAGES     one-way latency of process_vm_writev(), in ns,
//                                                 with an 8-byte segment in each of 1 or 2 pages
#include <sched.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

template <class Work>
double measure_median_ns(int batches, Work&& batch) {
    std::vector<double> times;
    for (int i = 0; i < batches; ++i) {
        const auto start = Clock::now();
        batch();
        times.push_back(std::chrono::duration<double, std::nano>(Clock::now() - start).count());
    }
    std::ranges::nth_element(times, times.begin() + batches / 2);
    return times[batches / 2];
}

void pin_to_cpu(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) == 0) return;
    std::perror("sched_setaffinity");
    std::_Exit(1);
}

/// Each side stores to its own cache line and spins on the other's, as two queue pairs do.
template <class Send, class Receive>
double measure_one_way_ns(int local_cpu, int remote_cpu, Send&& send, Receive&& receive) {
    constexpr int batches = 500;
    constexpr uint64_t round_trips = 100;
    alignas(128) static std::atomic<uint64_t> ping;
    alignas(128) static std::atomic<uint64_t> pong;
    const std::jthread echo([&] {
        pin_to_cpu(remote_cpu);
        for (uint64_t count = 1; count <= batches * round_trips; ++count) {
            while (ping.load(std::memory_order_acquire) != count) continue;
            receive(1, count);
            send(1, count);
            pong.store(count, std::memory_order_release);
        }
    });
    pin_to_cpu(local_cpu);
    uint64_t count = 0;
    const double batch_ns = measure_median_ns(batches, [&] {
        for (uint64_t i = 0; i < round_trips; ++i) {
            send(0, ++count);
            ping.store(count, std::memory_order_release);
            while (pong.load(std::memory_order_acquire) != count) continue;
            receive(0, count);
        }
    });
    return batch_ns / round_trips / 2;
}

double measure_cache_line_ns(int local_cpu, int remote_cpu) {
    const auto no_op = [](int, uint64_t) {};
    return measure_one_way_ns(local_cpu, remote_cpu, no_op, no_op);
}

double measure_bounce_copy_ns(int local_cpu, int remote_cpu, size_t length) {
    struct alignas(4096) Buffer {
        char bytes[16 << 10];
    };
    constexpr size_t slot_count = 16;
    static Buffer source[2], shared[2][slot_count], destination[2];
    length = std::min(length, sizeof(Buffer));
    std::memset(source, 1, sizeof source);
    const auto send = [=](int side, uint64_t count) {
        std::memcpy(&shared[side][count % slot_count], &source[side], length);
    };
    const auto receive = [=](int side, uint64_t count) {
        std::memcpy(&destination[side], &shared[1 - side][count % slot_count], length);
        asm volatile("" : : "r"(destination) : "memory");
    };
    return measure_one_way_ns(local_cpu, remote_cpu, send, receive);
}

double measure_memcpy_gb_per_s(size_t length) {
    const size_t copies = std::max<size_t>(1, (16 << 20) / length);
    auto* const source = static_cast<char*>(std::aligned_alloc(4096, 2 * length));
    char* const destination = source + length;
    std::memset(source, 1, 2 * length);
    const double batch_ns = measure_median_ns(200, [&] {
        for (size_t i = 0; i < copies; ++i) {
            std::memcpy(destination, source, length);
            asm volatile("" : : "r"(destination) : "memory");
        }
    });
    std::free(source);
    return static_cast<double>(copies * length) / batch_ns;
}

/// Two processes write a count into each other, and spin on their own copy.
double measure_remote_write_ns(int local_cpu, int remote_cpu, size_t page_count) {
    constexpr int batches = 200;
    constexpr uint64_t round_trips = 100;
    alignas(4096) static std::atomic<uint64_t> other_page;
    alignas(4096) static std::atomic<uint64_t> received;
    const auto write_count = [page_count](pid_t peer, uint64_t count) {
        const iovec local[] = {{&count, sizeof count}, {&count, sizeof count}};
        const iovec remote[] = {{&other_page, sizeof count}, {&received, sizeof count}};
        const size_t first = page_count == 1 ? 1 : 0;
        if (process_vm_writev(peer, local + first, 2 - first, remote + first, 2 - first, 0) > 0)
            return;
        std::perror("process_vm_writev");
        kill(peer, SIGKILL);
        std::_Exit(1);
    };
    prctl(PR_SET_PTRACER, getpid());  // under Yama, admits the child
    const pid_t parent = getpid();
    const pid_t child = fork();
    if (child < 0) std::abort();
    pin_to_cpu(child == 0 ? remote_cpu : local_cpu);
    for (uint64_t count = 1; child == 0; ++count) {
        if (count > batches * round_trips) std::_Exit(0);
        while (received != count) continue;
        write_count(parent, count);
    }
    uint64_t count = 0;
    const double batch_ns = measure_median_ns(batches, [&] {
        for (uint64_t i = 0; i < round_trips; ++i) {
            write_count(child, ++count);
            while (received != count) continue;
        }
    });
    waitpid(child, nullptr, 0);
    return batch_ns / round_trips / 2;
}

}  // namespace

int main(int argc, char** argv) {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (arguments.size() == 3 && arguments[0] == "trip") {
        std::printf("%f\n",
                    measure_cache_line_ns(std::stoi(arguments[1]), std::stoi(arguments[2])));
    } else if (arguments.size() == 4 && arguments[0] == "bounce") {
        std::printf("%f\n", measure_bounce_copy_ns(std::stoi(arguments[1]), std::stoi(arguments[2]),
                                                   std::stoul(arguments[3])));
    } else if (arguments.size() == 4 && arguments[0] == "write") {
        std::printf("%f\n",
                    measure_remote_write_ns(std::stoi(arguments[1]), std::stoi(arguments[2]),
                                            std::stoul(arguments[3])));
    } else if (arguments.size() == 2 && arguments[0] == "memcpy") {
        std::printf("%f\n", measure_memcpy_gb_per_s(std::stoul(arguments[1])));
    } else {
        std::fputs(
            "usage: pinbell_bench_limit trip CPU CPU | bounce CPU CPU BYTES | memcpy BYTES | "
            "write CPU CPU PAGES\n",
            stderr);
        return 2;
    }
}

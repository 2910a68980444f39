#include <pinbell/tensor/callbacks.hpp>

#include <pthread.h>

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>
#include <unordered_map>

#include "os/random.hpp"
#include "os/scope_exit.hpp"
#include "tensor/errors.hpp"

namespace pinbell::tensor {
namespace {

struct Entry {
    Callback callback;
    std::multiset<std::thread::id> callers;
};

struct Registry {
    std::mutex mutex;  // guards entries, and their callers
    std::condition_variable call_ended;
    std::unordered_map<std::string, std::shared_ptr<Entry>> entries;
};

Registry& get_registry();

/// A forked child has only the calling thread, so it drops the other threads' calls and waits.
void reset_after_fork() {
    for (const auto& [token, entry] : get_registry().entries)
        std::erase_if(entry->callers, [](auto id) { return id != std::this_thread::get_id(); });
    std::construct_at(&get_registry().call_ended);
    get_registry().mutex.unlock();
}

/// Never destroyed, since registrations may be static.
Registry& get_registry() {
    static auto* const instance = [] {
        pthread_atfork([] { get_registry().mutex.lock(); }, [] { get_registry().mutex.unlock(); },
                       reset_after_fork);
        return new Registry;
    }();
    return *instance;
}

}  // namespace

Registration::Registration(Callback callback) : token_(os::generate_random_token()) {
    if (!callback) throw_formatted("callback is empty; expected a callable");
    auto entry = std::make_shared<Entry>(Entry{std::move(callback)});
    const std::lock_guard guard(get_registry().mutex);
    get_registry().entries.emplace(token_, std::move(entry));
}

Registration::Registration(Registration&& other) noexcept
    : token_(std::exchange(other.token_, {})) {}

Registration& Registration::operator=(Registration&& other) noexcept {
    Registration moved(std::move(other));
    token_.swap(moved.token_);
    return *this;
}

Registration::~Registration() {
    if (token_.empty()) return;
    std::shared_ptr<Entry> entry;  // destroyed after unlocking: its captures may use the registry
    std::unique_lock guard(get_registry().mutex);
    entry = std::move(get_registry().entries.extract(token_).mapped());
    get_registry().call_ended.wait(guard, [&] {
        return entry->callers.count(std::this_thread::get_id()) == entry->callers.size();
    });
}

std::string serve_slices(const std::string& token, const Tensors& tensors, uint64_t max_key,
                         const Selector& selector) {
    std::shared_ptr<Entry> entry;
    std::unique_lock guard(get_registry().mutex);
    const auto found = get_registry().entries.find(token);
    // A mistyped token reveals most of a valid one, so the message omits it.
    if (found == get_registry().entries.end())
        throw_formatted("no callback was found for that token");
    entry = found->second;
    const auto caller = entry->callers.insert(std::this_thread::get_id());
    const std::string token_copy = found->first;  // the callback may destroy its registration
    guard.unlock();
    const os::ScopeExit end_call([&] {
        guard.lock();
        entry->callers.erase(caller);
        get_registry().call_ended.notify_all();
    });
    return entry->callback(token_copy, tensors, max_key, selector);
}

}  // namespace pinbell::tensor

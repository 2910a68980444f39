// A process-wide registry of callbacks. A computation that holds only a token passes its tensors to
// the callback that publishes them.
#pragma once

#include <pinbell/tensor/slices.hpp>

#pragma GCC visibility push(default)
namespace pinbell::tensor {

/// Receives the token of its registration, and returns the server's served_at URI.
using Callback = std::function<std::string(const std::string& token, const Tensors& tensors,
                                           uint64_t max_key, const Selector& selector)>;

class Registration {
public:
    explicit Registration(Callback callback);
    Registration(Registration&& other) noexcept;
    Registration& operator=(Registration&& other) noexcept;
    /// Unregisters the callback, and waits for the calls in progress on other threads.
    ~Registration();

    /// 128 random bits in hexadecimal. Empty in a moved-from registration.
    const std::string& token() const { return token_; }

private:
    std::string token_;
};

/// Calls the callback of `token` once. Throws std::invalid_argument if `token` is not registered.
std::string serve_slices(const std::string& token, const Tensors& tensors, uint64_t max_key,
                         const Selector& selector = {});

}  // namespace pinbell::tensor
#pragma GCC visibility pop

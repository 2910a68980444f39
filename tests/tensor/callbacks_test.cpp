// The callback registry.
#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <set>
#include <thread>

#include "tensor/samples.h"

namespace samples {
namespace {

static_assert(std::is_nothrow_move_constructible_v<Registration> &&
              !std::is_copy_constructible_v<Registration> &&
              !std::is_copy_assignable_v<Registration>);

Callback make_callback(const std::string& result) {
    return [=](const std::string&, const Tensors&, uint64_t, const Selector&) { return result; };
}

bool is_stale(const std::string& token) {
    return throws_with("no callback was found", [&] { serve_slices(token, {}, 0); });
}

TEST(Callbacks, TokensAre128RandomBitsInAString) {
    std::array<std::set<char>, 32> digits;
    for (int i = 0; i < 1000; ++i) {
        const std::string token = Registration(make_callback("")).token();
        ASSERT_EQ(token.size(), digits.size());
        for (size_t index = 0; index < digits.size(); ++index) digits[index].insert(token[index]);
    }
    for (const auto& seen : digits)
        EXPECT_EQ(std::string(seen.begin(), seen.end()), "0123456789abcdef");
}

TEST(Callbacks, AreCalledOnceWithTheirTokenAndReturnTheUri) {
    Server server;
    std::vector<std::string> tokens;
    const Registration other(make_callback("another"));
    const Registration registration([&](const std::string& token, const Tensors& tensors,
                                        uint64_t max_key, const Selector& selector) {
        tokens.push_back(token);
        server.publish(tensors, {max_key, selector});
        return server.served_at();
    });
    const auto select = [](const Tensors& tensors, uint64_t key) {
        return Tensors{
            {"sum", make_filled({}, tensors.at("w").as<int32_t>()[0] + static_cast<int32_t>(key))}};
    };
    const std::string served_at =
        serve_slices(registration.token(), {{"w", make_filled({1}, 40)}}, 2, select);
    EXPECT_EQ(tokens, std::vector{registration.token()});
    EXPECT_TRUE(is_equal(Client(served_at).slices(std::array<int64_t, 1>{2}).at(0).tensors,
                         {{"sum", make_filled({}, 42)}}));
}

TEST(Callbacks, AreUnregisteredWithTheMovedToRegistration) {
    Registration registration(make_callback("first"));
    const std::string first = registration.token();
    std::string second;
    {
        Registration temporary(make_callback("second"));
        second = temporary.token();
        registration = std::move(temporary);
    }
    EXPECT_TRUE(is_stale(first));
    EXPECT_EQ(serve_slices(second, {}, 0), "second");
    {
        const Registration last(std::move(registration));
    }
    EXPECT_TRUE(is_stale(second));
}

TEST(Callbacks, ARunningCallFinishesBeforeTheDestructorReturns) {
    std::promise<void> entered;
    std::atomic<bool> finished{false};
    auto registration = std::make_unique<Registration>(
        [&](const std::string& token, const Tensors&, uint64_t, const Selector&) {
            entered.set_value();
            std::this_thread::sleep_for(std::chrono::milliseconds(50));
            finished = true;
            return token;
        });
    const std::string token = registration->token();
    auto call = std::async(std::launch::async, [&] { return serve_slices(token, {}, 0); });
    entered.get_future().wait();
    registration.reset();
    EXPECT_TRUE(finished);
    EXPECT_EQ(call.get(), token);
}

TEST(Callbacks, MayDestroyTheirOwnRegistration) {
    std::unique_ptr<Registration> registration;
    registration = std::make_unique<Registration>(
        [&](const std::string& token, const Tensors&, uint64_t, const Selector&) {
            registration.reset();
            return token;
        });
    EXPECT_TRUE(is_stale(serve_slices(registration->token(), {}, 0)));
}

TEST(Callbacks, ForkedChildDoesNotWaitForCallsInTheParent) {
    std::promise<void> entered;
    std::promise<void> forked;
    auto registration = std::make_unique<Registration>(
        [&](const std::string& token, const Tensors&, uint64_t, const Selector&) {
            entered.set_value();
            forked.get_future().wait();
            return token;
        });
    const std::jthread caller([&] { serve_slices(registration->token(), {}, 0); });
    entered.get_future().wait();
    EXPECT_EXIT((alarm(10), registration.reset(), _exit(0)), testing::ExitedWithCode(0), "");
    forked.set_value();
}

TEST(Callbacks, LiveTokensAreNeverLogged) {
    setenv("PINBELL_LOG", "info", 1);
    testing::internal::CaptureStderr();
    const Registration registration(
        [](const std::string&, const Tensors& tensors, uint64_t max_key, const Selector&) {
            Server().publish(tensors, {max_key});
            return std::string();
        });
    std::string output = get_error_message(
        [&] { serve_slices(registration.token(), {{"w", make_filled({1}, 0)}}, 5); });
    output += get_error_message([&] { serve_slices(registration.token() + ' ', {}, 0); });
    output += testing::internal::GetCapturedStderr();
    unsetenv("PINBELL_LOG");
    EXPECT_NE(output.find("max_key is 5"), std::string::npos);
    EXPECT_EQ(output.find(registration.token()), std::string::npos);
}

}  // namespace
}  // namespace samples

// Each rule of the roster.
#include <gtest/gtest.h>
#include <pinbell/tensor/roster.hpp>

namespace pinbell::tensor {
namespace {

constexpr Resources large{8 << 20, 4};
constexpr Resources small{1 << 20, 1};
using Requests = std::vector<std::pair<Role, Resources>>;
const Requests::value_type coordinator_request{Role::coordinator, large};
const Requests::value_type worker_request{Role::worker, small};

class RosterOfThree : public testing::Test {
protected:
    void fill() {
        roster.add(Role::coordinator, "c");
        roster.add(Role::worker, "w1");
        roster.add(Role::worker, "w2");
    }

    Requests request_missing() {
        roster.request_missing();
        return std::exchange(requests, {});
    }

    auto get_state() const {
        return std::tuple(roster.allocated(), roster.failures(), roster.has_coordinator_failed(),
                          roster.is_coordinator("c"), roster.is_member("w1"),
                          roster.is_member("x"));
    }

    void expect_rejected(std::string_view substring, const std::function<void()>& call) const {
        const auto before = get_state();
        try {
            call();
            ADD_FAILURE() << "expected std::invalid_argument";
        } catch (const std::invalid_argument& error) {
            EXPECT_NE(std::string_view(error.what()).find(substring), std::string_view::npos)
                << error.what();
        }
        EXPECT_EQ(get_state(), before);
    }

    Requests requests;
    Roster roster{
        3, 2,
        [this](Role role, const Resources& resources) { requests.emplace_back(role, resources); },
        large, small};
};

TEST_F(RosterOfThree, RequestsOneCoordinatorAndTheRestAsWorkersWithTheirResources) {
    EXPECT_EQ(request_missing(), (Requests{coordinator_request, worker_request, worker_request}));
}

TEST_F(RosterOfThree, RequestsEachMissingMemberOnce) {
    request_missing();
    roster.add(Role::worker, "w1");
    EXPECT_EQ(request_missing(), Requests{});
    roster.fail("w1");
    EXPECT_EQ(request_missing(), Requests{worker_request});
}

TEST_F(RosterOfThree, CountsTheAllocatedAndTheMissing) {
    EXPECT_EQ(roster.missing(), 3);
    roster.add(Role::worker, "w1");
    roster.add(Role::coordinator, "c");
    EXPECT_TRUE(roster.allocated() == 2 && roster.missing() == 1 && !roster.is_complete());
    roster.add(Role::worker, "w2");
    EXPECT_TRUE(roster.allocated() == 3 && roster.missing() == 0 && roster.is_complete());
}

TEST_F(RosterOfThree, IdentifiesMembersAndCoordinator) {
    fill();
    EXPECT_TRUE(roster.is_member("c") && roster.is_member("w2") && !roster.is_member("x"));
    EXPECT_TRUE(roster.is_coordinator("c") && !roster.is_coordinator("w1") &&
                !roster.is_coordinator(""));
}

TEST_F(RosterOfThree, RejectsASecondCoordinator) {
    roster.add(Role::coordinator, "c");
    expect_rejected("second coordinator", [&] { roster.add(Role::coordinator, "x"); });
}

TEST_F(RosterOfThree, RejectsAMemberBeyondItsSize) {
    fill();
    expect_rejected("exceed the group size of 3", [&] { roster.add(Role::worker, "x"); });
}

TEST_F(RosterOfThree, RejectsADuplicateIdInEitherRole) {
    roster.add(Role::worker, "w1");
    for (const Role role : {Role::worker, Role::coordinator})
        expect_rejected("already a member", [&] { roster.add(role, "w1"); });
    roster.add(Role::coordinator, "c");
    expect_rejected("already a member", [&] { roster.add(Role::worker, "c"); });
}

TEST_F(RosterOfThree, ReservesTheLastSlotForTheCoordinator) {
    roster.add(Role::worker, "w1");
    roster.add(Role::worker, "w2");
    expect_rejected("reserved for the coordinator", [&] { roster.add(Role::worker, "x"); });
}

TEST_F(RosterOfThree, RejectsTheFailureOfAnUnknownId) {
    fill();
    roster.fail("w1");
    for (const char* id : {"x", "w1"}) expect_rejected("not a member", [&] { roster.fail(id); });
}

TEST_F(RosterOfThree, RemovesAFailedWorkerAndCountsIt) {
    fill();
    roster.fail("w1");
    EXPECT_TRUE(!roster.is_member("w1") && roster.missing() == 1 &&
                !roster.has_coordinator_failed());
    EXPECT_TRUE(roster.failed_workers() == 1 && roster.failures() == 1);
}

TEST_F(RosterOfThree, RemovesAFailedCoordinatorAndCountsItToo) {
    fill();
    roster.fail("c");
    EXPECT_TRUE(!roster.is_member("c") && !roster.is_coordinator("c") &&
                roster.has_coordinator_failed());
    EXPECT_TRUE(roster.failed_workers() == 0 && roster.failures() == 1);
}

TEST_F(RosterOfThree, ReachesItsBudgetAtTheAllowedFailuresAndExceedsItAbove) {
    fill();
    roster.fail("w1");
    EXPECT_FALSE(roster.is_budget_reached());
    roster.fail("c");
    EXPECT_TRUE(roster.is_budget_reached() && !roster.is_budget_exceeded());
    roster.fail("w2");
    EXPECT_TRUE(roster.is_budget_reached() && roster.is_budget_exceeded());
}

TEST_F(RosterOfThree, ResetClearsTheFailuresAndKeepsTheSurvivors) {
    fill();
    roster.fail("w2");
    roster.reset();
    EXPECT_TRUE(roster.failures() == 0 && roster.is_coordinator("c") && roster.is_member("w1"));
}

TEST_F(RosterOfThree, AcceptsANewCoordinatorOnlyAfterResetEvenWithTheOldId) {
    fill();
    roster.fail("c");
    EXPECT_EQ(request_missing(), Requests{});
    expect_rejected("reset", [&] { roster.add(Role::coordinator, "x"); });
    roster.reset();
    EXPECT_EQ(request_missing(), Requests{coordinator_request});
    roster.add(Role::coordinator, "c");
    EXPECT_TRUE(roster.is_complete() && !roster.has_coordinator_failed());
}

TEST(Roster, RetriesARequestThatThrew) {
    int calls = 0;
    Roster roster(1, 0, [&](Role, const Resources&) {
        if (++calls == 1) throw std::runtime_error("no host available");
    });
    EXPECT_THROW(roster.request_missing(), std::runtime_error);
    roster.request_missing();
    EXPECT_EQ(calls, 2);
}

TEST(Roster, RejectsASizeOfZeroAndAnEmptyRequester) {
    EXPECT_THROW(Roster(0, 0, [](Role, const Resources&) {}), std::invalid_argument);
    EXPECT_THROW(Roster(1, 0, {}), std::invalid_argument);
}

}  // namespace
}  // namespace pinbell::tensor

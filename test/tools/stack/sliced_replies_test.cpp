#include "tools/host/sliced_replies.hpp"

#include <gtest/gtest.h>

#include "tools/host/status_parts.hpp"
#include "transport/io/sim_scheduler.hpp"

namespace twinpath::test {
namespace {

host::LongList list_of(const host::Json& elements, size_t per_slice) {
    return {per_slice, [elements, next = size_t{0}]() mutable -> std::optional<host::Json> {
                return next < elements.size() ? std::make_optional(elements[next++]) : std::nullopt;
            }};
}

TEST(SlicedReplies, JsonInSlicesIsTheTextOfTheWhole) {
    const auto whole = host::Json::parse(
        R"({"none": [], "a": {"b": [1, "\n"]}, "rows": [{"c": [2]}, {}, 3, [4]], "last": [5]})");
    for (size_t per_slice = 1; per_slice <= 5; ++per_slice) {
        std::map<std::string, host::LongList> lists;
        host::Json outline = whole;
        for (const char* name : {"none", "rows", "last"}) {
            lists[name] = list_of(std::exchange(outline[name], nullptr), per_slice);
        }
        EXPECT_EQ(host::whole_text(host::slices_of(outline, lists)), whole.dump(2) + "\n");
    }
}

TEST(SlicedReplies, OneSliceIsWrittenAtATimeHoweverManyAsk) {
    SimScheduler scheduler;
    host::SlicedReplies replies(scheduler);
    std::set<Instant> instants;
    std::vector<std::string> answers;
    for (size_t client = 0; client <= tools::RequestServer::kMaxClients; ++client) {
        replies.send(
            [&](std::string& text) {
                EXPECT_TRUE(instants.insert(scheduler.now()).second);
                return (text += "x").size() < 3;
            },
            [&](const Result<std::string>& text) { answers.push_back(text ? *text : "refused"); });
    }
    EXPECT_EQ(answers, std::vector<std::string>{"refused"});
    scheduler.run_for(1s);
    EXPECT_EQ(std::ranges::count(answers, "xxx"), tools::RequestServer::kMaxClients);
}

}  // namespace
}  // namespace twinpath::test

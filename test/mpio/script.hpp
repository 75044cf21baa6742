#pragma once

#include "test/mpio/stack_test.hpp"
#include "transport/scsi/sense.hpp"

namespace twinpath::test {

using scsi::Opcode;
using scsi::SenseCode;
using scsi::SenseKey;

// A stack whose target notes the commands that it gets, and refuses those that it is told to.
class ScriptedTest : public StackTest {
protected:
    static constexpr unsigned kAlways = UINT32_MAX;

    struct Refusal {
        Opcode opcode{};
        scsi::Sense sense;
        unsigned times = 1;
        // Only commands that have all of these bits in their second byte.
        uint8_t flags = 0;
    };

    void SetUp() override { install_script(); }

    // Again after the imitation has been replaced.
    void install_script() {
        target.options.imitation.script = [this](uint32_t, uint32_t, const srp::Cdb& cdb) {
            commands.push_back(cdb);
            return answer_to(cdb);
        };
    }

    ptrdiff_t count_of(Opcode opcode) const {
        return std::ranges::count(commands, to_underlying(opcode),
                                  [](const srp::Cdb& cdb) { return cdb[0]; });
    }

    std::vector<Refusal> refusals;
    std::vector<srp::Cdb> commands;

private:
    std::optional<target::ScriptedAnswer> answer_to(const srp::Cdb& cdb) {
        for (Refusal& refusal : refusals) {
            if (refusal.times > 0 && cdb[0] == to_underlying(refusal.opcode) &&
                (cdb[1] & refusal.flags) == refusal.flags) {
                --refusal.times;
                const scsi::FixedSense sense = scsi::encode(refusal.sense);
                return target::ScriptedAnswer{.sense = {sense.begin(), sense.end()}};
            }
        }
        return std::nullopt;
    }
};

}  // namespace twinpath::test

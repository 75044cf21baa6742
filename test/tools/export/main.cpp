#include <gmock/gmock.h>

#include "tools/export/roles.hpp"

int main(int argc, char** argv) {
    if (const std::optional<int> status = twinpath::exports::play_role(argv[0])) {
        return *status;
    }
    testing::InitGoogleMock(&argc, argv);
    return RUN_ALL_TESTS();
}

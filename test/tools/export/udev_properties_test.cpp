#include <gmock/gmock.h>

#include "tools/export/helper/udev.hpp"

namespace twinpath::test {
namespace {

using exports::udev_properties;

TEST(UdevProperties, AreThoseOfAScsiDisk) {
    EXPECT_EQ(udev_properties({.vendor = "LIO-ORG",
                               .product = "my disk",
                               .wwid = "36001405aabbccdd00112233445566778"}),
              "TWINPATH_WWID=36001405aabbccdd00112233445566778\n"
              "ID_SERIAL=36001405aabbccdd00112233445566778\n"
              "ID_SERIAL_SHORT=36001405aabbccdd00112233445566778\n"
              "ID_WWN=0x6001405aabbccdd0\n"
              "ID_WWN_WITH_EXTENSION=0x6001405aabbccdd00112233445566778\n"
              "ID_VENDOR=LIO-ORG\nID_VENDOR_ENC=LIO-ORG\n"
              "ID_MODEL=my_disk\nID_MODEL_ENC=my\\x20disk\n");
}

TEST(UdevProperties, HaveAWwnOnlyIfTheWwidIsOne) {
    for (const char* wwid : {"", "3", "20011223344556677", "36001405aabbccdd0-lun1"}) {
        EXPECT_THAT(udev_properties({.wwid = wwid}), testing::Not(testing::HasSubstr("ID_WWN")));
    }
}

TEST(UdevProperties, KeepEveryByteOfATargetInsideItsValue) {
    for (int byte = 0; byte <= UINT8_MAX; ++byte) {
        const std::string text =
            static_cast<char>(byte) + std::string("A=1") + static_cast<char>(byte);
        EXPECT_THAT(
            udev_properties({.vendor = text, .product = text, .wwid = text}),
            testing::MatchesRegex("((TWINPATH_WWID|ID_SERIAL|ID_SERIAL_SHORT)=[-._A-Za-z0-9]*\n){3}"
                                  "(ID_(VENDOR|MODEL)(_ENC)?=[^[:cntrl:] \"'`;]*\n){4}"))
            << byte;
    }
}

}  // namespace
}  // namespace twinpath::test

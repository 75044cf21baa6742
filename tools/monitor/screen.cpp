#include "tools/monitor/screen.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>

#include <array>

#include "transport/io/log.hpp"

namespace twinpath::monitor {
namespace {

// The alternate screen, with no cursor and no wrapping.
constexpr const char* kEnterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr const char* kLeaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l";

void send_to_terminal(const std::string& text) {
    std::fputs(text.c_str(), stdout);
    std::fflush(stdout);
}

void paint(const Screen::Draw& draw) {
    winsize size{};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0) {
        size = {.ws_row = 24, .ws_col = 80};
    }
    Lines lines = draw(size.ws_row);
    lines.resize(size.ws_row);
    std::string text;
    for (const Line& line : lines) {
        text += text.empty() ? "\x1b[H" : "\r\n";
        text += "\x1b[K" + line.shown(log::takes_colour(STDOUT_FILENO), size.ws_col);
    }
    send_to_terminal(text);
}

}  // namespace

bool reader_has_gone() {
    pollfd output{.fd = STDOUT_FILENO};
    return poll(&output, 1, 0) > 0;
}

bool Screen::is_available() {
    const char* terminal = std::getenv("TERM");
    return isatty(STDOUT_FILENO) != 0 && terminal != nullptr &&
           std::string_view(terminal) != "dumb";
}

Screen::Screen() {
    sigset_t watched;
    sigemptyset(&watched);
    for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) {
        sigaddset(&watched, signal);
    }
    pthread_sigmask(SIG_BLOCK, &watched, &earlier_mask_);
    signals_ = FileDescriptor(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK));
    enter();
}

Screen::~Screen() {
    leave();
    pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr);
}

void Screen::enter() {
    if (termios mode{}; tcgetattr(STDIN_FILENO, &mode) == 0) {
        earlier_mode_ = mode;
        mode.c_lflag &= ~(ICANON | ECHO);
        mode.c_cc[VMIN] = 1;
        tcsetattr(STDIN_FILENO, TCSANOW, &mode);
    }
    send_to_terminal(kEnterScreen);
}

void Screen::leave() {
    send_to_terminal(kLeaveScreen);
    if (earlier_mode_) {
        tcsetattr(STDIN_FILENO, TCSANOW, &*earlier_mode_);
    }
}

// Returns false for one that ends the view.
bool Screen::handle_signal() {
    signalfd_siginfo signal{};
    if (read(signals_.get(), &signal, sizeof(signal)) <= 0 || signal.ssi_signo == SIGWINCH) {
        return true;
    }
    if (signal.ssi_signo != SIGTSTP) {
        return false;
    }
    leave();
    raise(SIGSTOP);
    enter();
    return true;
}

bool Screen::show_for(Duration duration, const Draw& draw) {
    using Clock = std::chrono::steady_clock;
    const Clock::time_point deadline = Clock::now() + duration;
    for (Duration left = duration; left > 0s; left = deadline - Clock::now()) {
        paint(draw);
        std::array<pollfd, 2> sources{
            {{signals_.get(), POLLIN}, {earlier_mode_ ? STDIN_FILENO : -1, POLLIN}}};
        poll(sources.data(), sources.size(),
             static_cast<int>(std::min<Duration>(left, 1h) / 1ms) + 1);
        if (sources[0].revents != 0 && !handle_signal()) {
            return false;
        }
        char key = 0;
        if (sources[1].revents != 0 &&
            (read(STDIN_FILENO, &key, 1) <= 0 || key == 'q' || key == 'Q')) {
            return false;
        }
    }
    return true;
}

}  // namespace twinpath::monitor

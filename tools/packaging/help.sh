# shellcheck shell=bash
# Takes apart what `$program --help` and `$program COMMAND --help` print.

# One line for each command: its name, a space, and its summary.
list_commands() {
    "${program:?}" --help | sed -nE 's/^  ([a-z][a-z-]*) +([A-Z].*)/\1 \2/p'
}

# One line for each option of a command: "--name", its value's name and its text, split by tabs.
list_options() {
    "$program" "$1" --help | awk '
        function emit() { if (name) printf "%s\t%s\t%s\n", name, value, text; name = "" }
        /^Options:/ { in_options = 1; next }
        /^Examples?:/ { in_options = 0 }
        !in_options { next }
        { sub(/^  -[a-z] \[ --help \]/, "  --help"); sub(/ +$/, "") }
        /^  --/ {
            emit()
            name = $1
            rest = substr($0, length(name) + 3)
            value = rest ~ /^ [^ ]/ ? $2 : ""
            text = substr(rest, length(value) + 2)
            sub(/^ +/, "", text)
            next
        }
        /^   / { sub(/^ +/, ""); text = text ? text " " $0 : $0 }
        END { emit() }'
}

"""Helpers for a booted machine, for both deb and rpm packages."""

from machine import Machine

PINGPONG = "pinbell run ibv_rc_pingpong --events --iters 2000000000"


def get_loaded_version(machine: Machine) -> str:
    return machine.run("cat /sys/module/pinbell/version 2>/dev/null || true")


class Traffic:
    """Two processes that exchange messages through the module, and exit at the first error."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        start = "systemd-run --quiet --uid member -p CPUQuota=5% --setenv PINBELL_MODULE=require"
        self.pids = machine.run(
            f"""{start} --unit server {PINGPONG}
            until grep -qi ':4853 0*:0000 0A' /proc/net/tcp{{,6}}; do
                systemctl is-active --quiet server && sleep 0.5 || exit
            done
            {start} --unit client {PINGPONG} 127.0.0.1
            systemctl show --property MainPID --value server client"""
        ).split()
        self.assert_running()

    def assert_running(self) -> None:
        """Checks progress by voluntary context switches, of which each message causes one."""
        self._machine.run(
            f"""count_switches() {{ awk '/^voluntary/ {{ print $2 }}' /proc/$1/status; }}
            for pid in {" ".join(self.pids)}; do
                target=$(($(count_switches $pid) + 50))
                until (($(count_switches $pid) > target)); do
                    ((SECONDS < 120)) && kill -0 $pid && sleep 0.5 || exit
                done
                grep -q pinbell-grant /proc/$pid/maps || ls -l /proc/$pid/fd | grep pinbell-grant
            done"""
        )

    def stop(self) -> None:
        self._machine.run("systemctl stop server client")


def assert_fully_removed(machine: Machine) -> None:
    exclusions = "-path /srv -prune -o -path /var/cache/ccache -prune -o"
    assert machine.run(f"find / -xdev {exclusions} -iname '*pinbell*' -print") == ""
    assert machine.run("dkms status; systemctl list-units --all --no-legend 'pinbell*'") == ""
    assert machine.run("grep -r pinbell /lib/modules/*/modules.dep || true") == ""
    assert get_loaded_version(machine) == ""
    assert not machine.has_path("/dev/pinbell")

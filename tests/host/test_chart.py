"""What the Helm chart renders. tests/guest/test_kubernetes.py installs it."""

import json
import re
import shutil

import pytest

from ocishim import __version__, heuristic
from ocishim.cli import install
from ocishim.core.request import MODES
from ocishim.engines.containerd import distributions

from ..conftest import require
from ..support.bed import run
from ..support.parts import CHART, CHECKOUT, KUBERNETES

EXAMPLE = CHECKOUT / "examples/kubernetes"
SCHEMA = json.loads((CHART / "values.schema.json").read_text())["properties"]


def helm(*args, **options):
    require(KUBERNETES / "helm")
    return run(KUBERNETES / "helm", *args, text=True, **options)


def render(*settings, **options):
    flags = [word for setting in settings for word in ("--set", setting)]
    return helm("template", "ocishim", CHART, *flags, **options)


def test_it_is_sound_and_of_this_release():
    helm("lint", "--strict", CHART, "--set", "watch.enabled=true,watch.alerts=true")
    text = (CHART / "Chart.yaml").read_text() + (EXAMPLE / "kustomization.yaml").read_text()
    assert re.findall(r"(?m)^ *(?:version|appVersion|newTag): (.*)", text) == [__version__] * 3


def test_the_kustomize_example_is_what_the_chart_renders(tmp_path):
    """To fix a difference, run `./dev generate`."""
    values = ["-f", EXAMPLE / "chart-values.yaml"]
    helm("template", "ocishim", CHART, *values, "--output-dir", tmp_path)
    rendered = {path.name: path.read_text() for path in tmp_path.glob("*/templates/*")}
    listed = re.findall(r"(?m)^  - (\S+yaml)$", (EXAMPLE / "kustomization.yaml").read_text())
    assert {name: (EXAMPLE / name).read_text() for name in listed} == rendered
    built = run(KUBERNETES / "kubectl", "kustomize", EXAMPLE, text=True).stdout
    assert f"image: localhost/ocishim-installer:{__version__}\n" in built


def test_each_option_of_install_has_a_value():
    values = {
        "runtime": "/a b/runc",
        "prefix": "/opt/x",
        "name": "x",
        "python": "/opt/bin/python3",
        "isolatedFrom": "isolcpus",
        "housekeeping": "0-1",
        "sharedCpus": "0",
        "defaultTransition": "temporary",
        "defaultExecCpus": "shared",
        "deadline": "30",
    }
    given = set()
    for chosen in (values, {"isolated": "0"}, {"auto": "true"}):
        text = render(*(f"install.{key}={value}" for key, value in chosen.items())).stdout
        words = re.findall(r'(?m)^ +- "(--.*)"$', text)
        assert set(chosen.values()) <= {word.partition("=")[2] or "true" for word in words}
        given |= {key for key, value in vars(install.parser().parse_args(words)).items() if value}
    assert given == vars(install.parser().parse_args([])).keys() - {"show", "refresh", "force"}


def test_a_pool_can_do_without_auto():
    pool = "pools[0].name=a,pools[0].nodeSelector.x=a"
    assert '"--auto"' in render("install.auto=true", pool).stdout
    assert '"--auto"' not in render("install.auto=true", pool, "pools[0].install.auto=false").stdout


def test_its_lists_of_words_are_the_products():
    options, policy = SCHEMA["install"]["properties"], render().stdout
    for key, words in (("defaultTransition", MODES), ("defaultExecCpus", heuristic.CHOICES)):
        assert options[key]["enum"] == ["", *words]
        assert str(["", *words]) in policy
    assert SCHEMA["distribution"]["enum"] == ["", *distributions.ALL]


@pytest.mark.parametrize("name", distributions.ALL)
def test_the_installer_may_write_a_distributions_config(name):
    mounts = re.findall(r'mountPath: "/host(.*)"', render(f"distribution={name}").stdout)
    assert any(distributions.ALL[name].config.startswith(f"{path}/") for path in mounts)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (["install.sharedCPUs=1"], "sharedCPUs"),
        (["install.defaultTransition=always"], "definitive"),
        (["distribution=talos"], "microk8s"),
        (["install.isolated=0", "install.housekeeping=1"], "choose one"),
        (["install.defaultExecCpus=shared", "admission.sharedNamespaces={a}"], "every namespace"),
        (["install.defaultExecCpus=auto", "admission.sharedNamespaces={a}"], "every namespace"),
        (["install.auto=true", "admission.sharedNamespaces={a}"], "every namespace"),
        (["watch.alerts=true"], "need watch.enabled"),
        (["watch.podMonitor=true"], "need watch.enabled"),
        (["install.isolated=4-7", "install.sharedCpus=4-5"], "isolated CPU 4"),
        (["install.housekeeping=0-1", r"install.sharedCpus=1\,2"], "isolated CPU 2"),
        (["pools[0].name=a"], "nodeSelector"),
        (
            [f"pools[{n}].{key}=a" for n in (0, 1) for key in ("name", "nodeSelector.x")],
            "two pools",
        ),
        (
            [
                "install.isolated=2",
                "pools[0].name=a,pools[0].nodeSelector.x=a,pools[0].install.sharedCpus=2",
            ],
            "pool a: ",
        ),
    ],
)
def test_a_bad_value_is_refused(settings, named):
    assert named in render(*settings, check=False).stderr


def test_each_release_has_its_own_version(first_release, second_release, third_release):
    for release in (first_release, second_release, third_release):
        assert f'"{__version__}"' not in (release / "ocishim/__init__.py").read_text()


def test_both_pods_can_join_the_group_that_hidepid_spares():
    text = render("watch.enabled=true,supplementalGroups={50}").stdout
    assert text.count("      securityContext:\n        supplementalGroups: [50]\n") == 2


@pytest.mark.parametrize("release", ["second_release", "third_release"])
def test_an_earlier_releases_values_are_enough(request, release, tmp_path):
    """`helm upgrade --reuse-values` takes them in place of this chart's defaults."""
    shutil.copytree(CHART, chart := tmp_path / "ocishim")
    shutil.copy(request.getfixturevalue(release) / "examples/helm/ocishim/values.yaml", chart)
    old = helm("template", "ocishim", chart, "--set", "watch.enabled=true").stdout
    assert old == render("watch.enabled=true").stdout


def test_as_a_subchart_and_in_a_namespace_that_exists(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/ocishim")
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: platform\nversion: 1.0.0\n")

    def kinds(setting):
        text = helm("template", tmp_path, "--set", f"global.a=b,ocishim.{setting}").stdout
        return set(re.findall("(?m)^kind: (.*)", text))

    assert kinds("enabled=true") - kinds("createNamespace=false") == {"Namespace"}
    assert kinds("enabled=false") == set()


def test_the_metrics_are_closed_but_to_the_scraper():
    text = render("watch.enabled=true,watch.podMonitor=true").stdout
    assert "--token-file=" in text and "credentials: {name: ocishim-watch, key: token}" in text
    text = render("watch.enabled=true,watch.podMonitor=true,watch.authentication=false").stdout
    assert "--token-file=" not in text and "credentials" not in text


def test_watch_has_a_memory_limit_and_may_name_the_kernels_functions():
    documents = render("watch.enabled=true").stdout.split("\n---\n")
    (pod,) = (one for one in documents if "--listen=" in one)
    assert re.search(r"limits:\s+memory: 512Mi", pod) and "SYSLOG" in pod
    assert "SYSLOG" not in render().stdout


def test_the_operators_resources_are_optional():
    assert "monitoring.coreos.com" not in render("watch.enabled=true").stdout
    text = render("watch.enabled=true,watch.podMonitor=true,watch.alerts=true").stdout
    assert "kind: PodMonitor" in text
    rules = text.partition("kind: PrometheusRule")[2].partition("\nspec:\n")[2]
    assert (CHART / "files/alerts.yaml").read_text() in re.sub("(?m)^  ", "", rules)


def test_each_limit_on_gaps_is_a_bucket():
    page = (CHECKOUT / "tests/unit/metrics.txt").read_text()
    bounds = []
    for limit in SCHEMA["watch"]["properties"]["gapLimit"]["enum"]:
        text = render(f"watch.enabled=true,watch.alerts=true,watch.gapLimit={limit}").stdout
        bounds += re.findall(r'le="(.*?)"', text)
        assert f"over {limit} late" in text
    assert [*bounds, "+Inf"] == re.findall(r'le="(.*?)"', page)


def test_an_observer_mounts_nothing_of_the_node_writable_and_has_no_class():
    text = render(
        "observeOnly=true,install.housekeeping=0,watch.enabled=true,watch.alerts=true"
    ).stdout
    assert [
        word for word in ("DirectoryOrCreate", "kind: RuntimeClass", "--launcher") if word in text
    ] == []
    assert text.count('"--housekeeping=0"') == 2 and 'id!="launcher-missing"' in text

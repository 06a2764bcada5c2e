"""Name, version, packages and entry points stay here: Humble's setuptools ignores [project]."""

from pathlib import Path

from setuptools import Distribution, find_namespace_packages, setup

NAME = "aloha_act"


class AmentDistribution(Distribution):
    def parse_config_files(self, *args, **kwargs):
        super().parse_config_files(*args, **kwargs)
        # colcon reads the metadata back as a Python literal, which a SpecifierSet is not.
        if self.python_requires:
            self.python_requires = self.metadata.python_requires = str(self.python_requires)

    def has_data(self):
        # Editable installs ask this, and would otherwise leave out the launch files.
        return self.has_data_files()


def shared(*folders):
    return [
        (f"share/{NAME}/{path.parent}", [str(path)])
        for folder in folders
        for path in sorted(Path(folder).rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    ]


setup(
    name=NAME,
    version="0.1.0",
    license="Apache-2.0",
    distclass=AmentDistribution,
    packages=find_namespace_packages(include=[NAME, f"{NAME}.*"], exclude=["*__pycache__"]),
    package_data={f"{NAME}.console.static": ["*"]},
    entry_points={"console_scripts": ["aloha-act = aloha_act.cli.main:main"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"lib/{NAME}", [str(path) for path in sorted(Path("scripts").glob("*"))]),
        *shared("launch", "config", "urdf", "checkpoints"),
    ],
)

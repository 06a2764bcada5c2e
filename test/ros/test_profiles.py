from xml.etree.ElementTree import parse

from aloha_act.common.filesystem import get_share_directory


def read_profile(name):
    """Return the profile's elements, without type propagation, which Fast DDS 2 lacks."""
    root = parse(get_share_directory() / "config" / "dds" / name).getroot()
    skipped = set(root.iterfind(".//{*}propertiesPolicy//*")) | {
        root.find(".//{*}propertiesPolicy")
    }
    return [
        (element.tag.replace("_", "").lower(), element.attrib, (element.text or "").strip())
        for element in root.iter()
        if element not in skipped
    ]


def test_both_versions_of_fast_dds_get_the_same_profile():
    assert read_profile("fastdds2.xml") == read_profile("fastdds3.xml")

"""The source digests by which release 0.3.0 identified the built-in classes. Each class was at version 1."""

from typing import Annotated

from pydantic import AfterValidator

VERSION_1 = "version 1"
METHOD_DIGESTS = {
    "adapt": "7d7f0d75ae657ea6f252540ba9150e9f958b54eb389da265c1c717579e1a4208",
    "b2tpt": "3a118adf219a46e44ecb32516f3f4fbae0ddb05503fdfc6ab5382196e8ba16f6",
    "b2tpt-fast": "9c654ebed4a44105d465d8428615b5cb47edfb92a8922faf32286d3463965e9c",
    "b2tpt-plus": "6618a7d6ba65794dc2d1a3c4e1fe3dd825f5eae50fe79f018c17f84c72f76569",
    "cocoop": "ba3782fab3c216df9f5a4cceea86471bc9b3eedac631214b72fa521514e2e158",
    "coop": "6cbb87453bdd9cffcddcfd9f3801ec7c6a21da10f3707781e5936a4c4fa54c19",
    "ctpt": "8e6924eeb6a327dca2cc1d03b4efee1d600751ce1180d45d31a5cff49dd9ec7b",
    "difftpt": "677dd905f538d12eeb0c6967cf7775b22663c937b17f26f72da4e9af7fdbc60c",
    "ecalp": "7277cc8641db01bc4f3de1cfbc58fe9f9a6f1da08ba8c139042d6e7200c27ae1",
    "mta": "f0da1186cf0797eaf1eeaf1b382ad6a7cc127e7365a8582d98c55c5d59478dbe",
    "onzeta": "e6810d9cdd9e5472d6741686f84863c32a0653a24705582ab2c67be8b2a555c6",
    "stata": "1a65f0cc2f05153140521aced13e278149ff89ca6e46de1453dd074c92f8eeef",
    "tda": "050f92773d1ccd47c98268f4f6b13c9ac988267d7541993dd93eab61bb85e230",
    "tent": "3e6295502eafc63debf6b028bddb6ffd8f2e09d887b5ff97b54cf741b3ee872f",
    "tps": "fa42b540c287c8b7e449c76431d3522855deee71b022712529608f2748365aaf",
    "tpt": "d66aef6665f3734935af8f04724faa5be1e225dd72274e39a6714e8b3e4ddf4f",
    "zero": "72c077d0e10d9b5b89fa102c21f7c6519e5d0eff3ef8415e14b2399078b058e4",
    "zeroshot": "df19940b0c71fdf9fe9cdf945ac12fd3bf8087e82b4ad48f67e43fea04e9bdb5",
}
OPTIMIZER_DIGESTS = {
    "cma": "3862c823af754a361a7cd059a377aaa93afb2fa8a33863c6e7b4fa3280d6b228",
    "de": "a5d0a0fb0e69f13b7e9c57200bf326768c66f2b45f3fcd5a32921acd3fd5f1d8",
    "diagonal-cma": "6fbea642e4c547ebd64c8d23976b1bffa95edbcbd727ca5e1bfd70b9fa70eeaf",
    "one-plus-one": "38aef2efd47d96f27102ff6ac8573e90b1e8374a57428fe1106efaa9bcd4b8e9",
    "pso": "7f2579e94d9e7056804c041374706ba01c5ddf8f96ba1fd5945c9cbe3c5faa70",
    "random-search": "8dda3209d192153f87d5598db7f3ca480b9be90ade4a73d66263e66c5411bf84",
}
_DIGESTS = {*METHOD_DIGESTS.values(), *OPTIMIZER_DIGESTS.values()}


def migrate_fingerprint(fingerprint: str) -> str:
    """Return the declared version for a built-in class's source digest, and any other fingerprint unchanged."""
    return VERSION_1 if fingerprint in _DIGESTS else fingerprint


Fingerprint = Annotated[str, AfterValidator(migrate_fingerprint)]

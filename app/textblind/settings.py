"""Every setting, read once from `TEXTBLIND_*` environment variables and passed down."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from textblind.errors import InvalidInput, describe
from textblind.schemas import DefenseChoice

MB = 2**20

Precision = Literal["auto", "int8", "bf16", "fp16", "fp32"]
Names = Annotated[tuple[str, ...], NoDecode]  # comma-separated

RESERVED_KEY_NAMES = "default", "admin"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TEXTBLIND_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    model: str = "google/siglip-base-patch16-224"
    vlm: str | None = None
    device: str = "auto"
    precision: Precision = "auto"
    compile: bool = True
    batch_size: PositiveInt | None = None
    front_ends: int | None = Field(default=None, ge=0, le=256)
    data_dir: Path = Field(default_factory=lambda: user_data_path("textblind"))
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    redis_url: SecretStr | None = None
    admin_token: SecretStr | None = None
    api_key: SecretStr | None = None
    api_keys: Annotated[dict[str, SecretStr], NoDecode] = {}
    cors_origins: Names = ()
    allowed_hosts: Names = ()
    trusted_proxies: Names = ("127.0.0.1", "::1")
    shutdown_grace: PositiveInt = 30

    circuit: Path | None = None
    vlm_circuit: Path | None = None
    allow_failed_circuit: bool = False
    defense: DefenseChoice = "auto"
    allowed_defenses: Annotated[tuple[DefenseChoice, ...], NoDecode] = get_args(DefenseChoice)

    # Limits on one request.
    max_image_bytes: PositiveInt = 32 * MB
    max_image_pixels: PositiveInt = 120_000_000
    max_image_side: PositiveInt = 100_000
    max_images: PositiveInt = 64
    max_request_bytes: PositiveInt = 128 * MB
    max_answer_bytes: PositiveInt = 16 * MB
    max_labels: PositiveInt = 5_000
    max_templates: PositiveInt = 100
    max_prompts: PositiveInt = 100_000
    max_texts: PositiveInt = 1_000
    max_mining_photos: PositiveInt = 2_000
    max_chat_tokens: PositiveInt = 8_192
    vlm_max_side: int = Field(default=1_024, ge=32, le=4_096)
    upload_timeout: PositiveFloat = 30

    # Limits on one caller's requests together. All callers together get twice as much.
    max_queue: PositiveInt | None = None
    max_chats: PositiveInt = 8
    max_bytes_in_flight: PositiveInt = 256 * MB
    max_pixels_in_flight: PositiveInt = 80_000_000
    max_prompts_waiting: PositiveInt = 200_000

    # Limits on the whole server.
    max_pending_jobs: PositiveInt = 20
    max_pending_photo_bytes: PositiveInt = 256 * MB
    label_cache_size: PositiveInt = 20_000

    @classmethod
    def read(cls, **overrides: Any) -> Self:
        """Like the constructor, but a wrong value raises `InvalidInput`."""
        try:
            return cls(**overrides)
        except ValidationError as error:
            raise InvalidInput(f"A TEXTBLIND_ setting is wrong: {describe(error)}") from None

    @field_validator("allowed_defenses", "cors_origins", "allowed_hosts", "trusted_proxies", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        listed = value[1:-1] if re.fullmatch(r"\[[^:\[]*\]|\[[\"'].*\]", value) else value  # but not [::1]
        return [name for each in listed.split(",") if (name := each.strip(" \r\n\"'"))]

    @field_validator("cors_origins")
    @classmethod
    def _origins(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        origins = tuple(origin.lower().removesuffix("/") for origin in origins)
        if not all(re.fullmatch(r"\*|[\w+.-]+://[^/*]+", origin) for origin in origins):
            raise ValueError("each must be like https://shop.example, with no path, or *")
        return origins

    @field_validator("allowed_hosts")
    @classmethod
    def _host_names(cls, hosts: tuple[str, ...]) -> tuple[str, ...]:
        """Drop a scheme or a port."""
        return tuple(urlsplit(host if "//" in host else f"//{host}").hostname or host for host in hosts)

    @field_validator("api_keys", mode="before")
    @classmethod
    def _named_keys(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        pairs = [[part.strip() for part in each.partition(":")[::2]] for each in value.split(",") if each.strip()]
        if not (pairs and all(key and re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) for name, key in pairs)):
            raise ValueError("must be name:key,name:key, with names of letters, digits, dots and dashes")
        names, keys = ({*each} for each in zip(*pairs, strict=True))
        if min(len(names - {*RESERVED_KEY_NAMES}), len(keys)) < len(pairs):
            raise ValueError(f"needs names and keys that all differ, and no name {' or '.join(RESERVED_KEY_NAMES)}")
        return dict(pairs)

    @field_validator("redis_url", "admin_token", "api_key")
    @classmethod
    def _trim(cls, secret: SecretStr | None) -> SecretStr | None:
        """Strip a secret. One that was read from a file often ends in a line break, which no header can carry."""
        if secret is not None and not secret.get_secret_value().strip():
            raise ValueError("is blank")
        return secret and SecretStr(secret.get_secret_value().strip())

    @field_validator("data_dir", "circuit", "vlm_circuit")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @model_validator(mode="after")
    def _default_is_allowed(self) -> Self:
        if self.defense not in ("auto", *self.allowed_defenses):
            raise ValueError(f"TEXTBLIND_DEFENSE is {self.defense}, which TEXTBLIND_ALLOWED_DEFENSES leaves out")
        return self

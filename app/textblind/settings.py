"""Every setting, read once from `TEXTBLIND_*` environment variables and passed down."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from platformdirs import user_data_path
from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from textblind.errors import InvalidInput, describe
from textblind.schemas import DefenseChoice

MB = 2**20

Precision = Literal["auto", "int8", "bf16", "fp32"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TEXTBLIND_", env_ignore_empty=True, frozen=True)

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
    max_labels: PositiveInt = 5_000
    max_templates: PositiveInt = 100
    max_prompts: PositiveInt = 100_000
    max_texts: PositiveInt = 1_000
    max_mining_photos: PositiveInt = 2_000
    max_chat_tokens: PositiveInt = 8_192
    vlm_max_side: int = Field(default=1_024, ge=32, le=4_096)
    upload_timeout: PositiveFloat = 30

    # Limits on all requests together.
    max_queue: PositiveInt | None = None
    max_chats: PositiveInt = 8
    max_bytes_in_flight: PositiveInt = 512 * MB
    max_pixels_in_flight: PositiveInt = 160_000_000
    max_prompts_waiting: PositiveInt = 200_000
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

    @field_validator("allowed_defenses", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return [name.strip(" \"'") for name in value.strip("[]").split(",")] if isinstance(value, str) else value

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
